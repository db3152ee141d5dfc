# Filters narrow a list of ids, and may come from the environment.
a=$(held -J a) b=$(held -J b -p debug) c=$(held -J c) d=$(held -J d)
scancel -p debug "$a" "$b" >&2
SCANCEL_NAME=c scancel -u "$USER"
scancel --jobname=d --state=RUNNING
squeue -h -t all -j "$a,$b,$c,$d" -S i -o '%j %T'
