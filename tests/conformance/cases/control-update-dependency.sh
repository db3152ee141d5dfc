# A dependency can be replaced, and taken away.
first=$(held)
second=$(submit -d "afterok:$first" --wrap 'echo free')
scontrol update JobId="$second" Dependency="afterany:$first"
squeue -h -j "$second" -o %E | sed "s/:$first/:FIRST/"
scontrol update JobId="$second" Dependency=
wait_gone "$second"
cat "slurm-$second.out"
