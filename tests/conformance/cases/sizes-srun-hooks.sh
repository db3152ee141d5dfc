# srun's own prolog and epilog, and --test-only.
printf '#!/bin/sh\necho "$0 $* in ${SLURM_JOB_ID:+a job}"\n' | tee before >after
chmod +x before after
srun --prolog=./before --epilog=./after true a b
srun --test-only -n2 -w s2 true 2>&1 | sed -E 's/Job [0-9]+/Job ID/' | mask
