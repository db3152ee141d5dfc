# Feature expressions choose nodes, and an unknown feature is refused.
where() { output_of "$@" --wrap 'echo $SLURM_JOB_PARTITION' ; }
where -C 'intel&ib'
where -p gpu -C 'intel|amd'
sbatch -C sparc --wrap true 2>&1 | grep -o 'Invalid feature specification'
verdict sbatch -C 'intel&amd' --wrap true
squeue -h -j "$(held -C '[intel|amd]')" -o %f
