# scontrol top puts a job ahead of its owner's others.
blocker=$(running -w n01 --exclusive)
for name in a b c; do last=$(submit -J $name -w n01 --exclusive --wrap "echo $name >>order"); done
scontrol top "$last"
scancel "$blocker"
eventually prints '' squeue -h
cat order
