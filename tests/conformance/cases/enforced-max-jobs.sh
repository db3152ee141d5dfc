# MaxJobs of an association makes the next job wait, until the limit is raised.
sacctmgr -i add account single >&2
sacctmgr -i add user "$USER" Account=single MaxJobs=1 >&2
eventually sbatch --test-only -A single --wrap true
running -A single >&2
second=$(submit -A single --wrap 'exec sleep 300')
wait_reason "$second" AssocMaxJobsLimit
squeue -h -j "$second" -o '%T %r'
sacctmgr -i modify user "$USER" where Account=single set MaxJobs=2 >&2
wait_state "$second" RUNNING
squeue -h -A single -o '%T %r'
