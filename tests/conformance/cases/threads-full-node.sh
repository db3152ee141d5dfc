# Four jobs of one CPU fill a node of four cores.
for _ in 1 2 3 4; do running -w t1 >&2; done
wait_reason "$(submit -w t1 --wrap true)" Resources
squeue -h -r -o %T | sort | uniq -c
sinfo -h -N -o '%N %C %T'
