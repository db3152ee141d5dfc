# Without a command, scontrol reads commands from its input.
id=$(held -J before)
printf 'update JobId=%s JobName=after\nquit\n' "$id" | scontrol >&2
squeue -h -j "$id" -o %j
