# A job's --distribution is the default of its steps.
output_of -w 'n0[1-2]' --ntasks-per-node=2 -m cyclic \
  --wrap 'echo $SLURM_DISTRIBUTION; srun sh -c "echo \$SLURM_PROCID \$SLURMD_NODENAME" | sort'
