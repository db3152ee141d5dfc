# A partition that is down takes jobs and starts none. A drained one takes none.
defer 'scontrol update PartitionName=debug State=UP'
scontrol update PartitionName=debug State=DOWN
id=$(submit -p debug --wrap 'echo ran')
wait_reason "$id" PartitionDown
sinfo -h -p debug -o '%P %a'
scontrol update PartitionName=debug State=DRAIN
sinfo -h -p debug -o '%P %a'
wait_gone "$id"
cat "slurm-$id.out"
