# A job preempts those of a QOS that its own names.
sacctmgr -i add qos scavenger >&2
sacctmgr -i add qos owner Preempt=scavenger Priority=10 >&2
sacctmgr -i add account contested >&2
sacctmgr -i add user "$USER" Account=contested QOS=scavenger,owner DefaultQOS=owner >&2
eventually sbatch --test-only -A contested --wrap true
sacctmgr -nP show qos owner format=Name,Preempt,PreemptMode
victim=$(running -A contested -q scavenger -N2 --exclusive)
output_of -A contested -q owner --wrap 'echo ran as $SLURM_JOB_QOS'
wait_state "$victim" PREEMPTED
eventually prints PREEMPTED sacct -nXP -j "$victim" -o State
sacct -nXP -j "$victim" -o Account,State
