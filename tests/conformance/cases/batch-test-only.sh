# --test-only says where a job would start, and submits nothing.
sbatch --test-only -w n03 -c 2 --wrap true 2>&1 | sed -E 's/Job [0-9]+/Job ID/' | mask
verdict sbatch --test-only -c 99 --wrap true
squeue -h | wc -l
