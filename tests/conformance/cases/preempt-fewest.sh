# No job is preempted while there is room, and then only as many as are needed.
for _ in 1 2 3; do running -p cancelled >&2; done
running -p urgent >&2
squeue -h -S i -o '%P %T'
running -p urgent >&2
echo 'then'
squeue -h -t R -S i -o '%P %T'
