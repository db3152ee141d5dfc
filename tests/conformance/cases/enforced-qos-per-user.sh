# The limits that a QOS sets for each user give their own reasons.
sacctmgr -i add qos onejob MaxJobsPerUser=1 >&2
sacctmgr -i add qos twocpus MaxTRESPerUser=cpu=2 >&2
sacctmgr -i add account rationed >&2
sacctmgr -i add user "$USER" Account=rationed QOS=onejob,twocpus DefaultQOS=onejob >&2
eventually sbatch --test-only -A rationed --wrap true
running -A rationed -q onejob >&2
running -A rationed -q twocpus -c 2 >&2
wait_reason "$(submit -A rationed -q onejob --wrap true)" QOSMaxJobsPerUserLimit
wait_reason "$(submit -A rationed -q twocpus --wrap true)" QOSMaxCpuPerUserLimit
squeue -h -A rationed -S i -o '%q %T %r'
