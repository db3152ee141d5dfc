# scontrol update changes where a pending job runs and writes.
mkdir there
id=$(submit --hold --wrap pwd)
scontrol update JobId="$id" WorkDir="$TMP/there" StdOut="$TMP/moved.out"
fields "$id" WorkDir StdOut | mask
scontrol release "$id"
wait_gone "$id"
mask <moved.out
