# With --overcommit a node's tasks share one CPU.
output_of -N1 -n6 -O --wrap 'echo $SLURM_NTASKS $SLURM_JOB_CPUS_PER_NODE $SLURM_OVERCOMMIT; srun echo task | wc -l'
