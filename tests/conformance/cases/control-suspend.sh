# A suspended job stops, and goes on when it is resumed.
id=$(submit --wrap "touch up; $GATE; echo done")
wait_file up
scontrol suspend "$id"
squeue -h -j "$id" -o '%t %T'
scontrol resume "$id"
squeue -h -j "$id" -o '%t %T'
scontrol resume "$id" || echo 'not suspended'
open_gate
wait_gone "$id"
cat "slurm-$id.out"
