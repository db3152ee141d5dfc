# An operator sets a job's priority.
id=$(submit --priority=500 --begin=now+1hour --wrap true)
fields "$id" Priority
scontrol update job "$id" Nice=5
scontrol update job "$id" Priority=700
fields "$id" Priority Nice
scontrol update job "$id" Priority=0
fields "$id" Priority Reason
scontrol release "$id"
[[ $(squeue -h -j "$id" -o %Q) -gt 700 ]] && echo worked out again
