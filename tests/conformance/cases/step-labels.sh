# srun labels each task's lines, and runs several programs as one step.
srun -n2 -l sh -c 'echo task $SLURM_PROCID' | sort
printf '0 echo first\n1-2 echo rest %%t %%o\n' >programs
srun -n3 --multi-prog programs | sort
