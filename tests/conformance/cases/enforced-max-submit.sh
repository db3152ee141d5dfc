# MaxSubmitJobs refuses a job, and counts each task of an array.
sacctmgr -i add account pair >&2
sacctmgr -i add user "$USER" Account=pair MaxSubmitJobs=2 >&2
eventually sbatch --test-only -A pair --wrap true
words='AssocMaxSubmitJobLimit|Job violates accounting/QOS policy \([^)]*\)'
sbatch -H -A pair --array=1-3 --wrap true 2>&1 | grep -oE "$words" | sort
held -A pair >&2
held -A pair >&2
sbatch -H -A pair --wrap true 2>&1 | grep -oE "$words" | sort
squeue -h -A pair -o %T
