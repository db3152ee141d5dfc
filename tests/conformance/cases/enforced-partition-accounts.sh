# AllowAccounts lets only some accounts run in a partition.
sacctmgr -i add account insiders,outsiders >&2
sacctmgr -i add user "$USER" Account=insiders,outsiders >&2
eventually sbatch --test-only -A insiders --wrap true
scontrol show partition guarded | pick AllowAccounts AllowQos
output_of -A insiders -p guarded --wrap 'echo $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION'
verdict sbatch --test-only -A outsiders -p guarded --wrap true
