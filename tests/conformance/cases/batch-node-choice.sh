# Options that narrow the choice of nodes.
output_of -N1-3 --use-min-nodes --wrap 'echo $SLURM_JOB_NUM_NODES'
squeue -h -j "$(held -B 2:1)" -o '%H %I'
verdict sbatch --sockets-per-node=5 --wrap true
verdict sbatch --cores-per-socket=2 --wrap true
