# A job's script can be read back, and a running job can be sent a message.
printf '#!/bin/sh\ntouch started\n%s\n' 'eval "$GATE"' >job.sh
id=$(submit job.sh)
wait_file started
scontrol write batch_script "$id" -
scontrol write batch_script "$id" | sed "s/\b$id\b/ID/g"
cmp job.sh "slurm-$id.sh" && echo same
is_kept() { sacct -B -j "$id" | grep -q touch; }
eventually is_kept
sacct -B -j "$id" | sed "s/\b$id\b/ID/"
verdict sacct -B
verdict scontrol wait_job "$id" | sed "s/\b$id\b/ID/"
scontrol notify "$id" back in five
eventually grep -q five "slurm-$id.out"
cut -d: -f2- "slurm-$id.out"
open_gate
wait_gone "$id"
verdict scontrol wait_job "$id" | sed "s/\b$id\b/ID/"
