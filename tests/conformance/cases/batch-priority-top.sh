# An operator's --priority=TOP puts a job first.
blocker=$(running -w n01 --exclusive)
submit -w n01 --exclusive --wrap 'echo plain >>order' >&2
submit -w n01 --exclusive --priority=TOP --wrap 'echo top >>order' >&2
scancel "$blocker"
eventually prints '' squeue -h
cat order
