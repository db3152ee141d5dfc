# --mincpus asks for CPUs on each node, whatever the tasks need.
output_of --mincpus=3 --wrap 'echo $SLURM_CPUS_ON_NODE ${SLURM_CPUS_PER_TASK-unset}'
output_of -N2 -n2 --mincpus=2 --wrap 'echo $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE'
fields "$(held --mincpus=3)" MinCPUsNode
verdict sbatch --mincpus=64 --wrap true
