# PreemptMode=OFF protects a partition's jobs.
running -p safe -c 4 >&2
wait_reason "$(submit -p urgent --wrap true)" Resources
squeue -h -S i -o '%P %T %r'
sinfo -h -o '%R %M %p'
