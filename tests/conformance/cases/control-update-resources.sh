# scontrol update changes what a pending job asks for.
id=$(held)
scontrol update JobId="$id" NumNodes=2-2 NumTasks=4 MinMemoryNode=300 Features=ib ExcNodeList=n01
fields "$id" NumTasks MinMemoryNode Features ExcNodeList
scontrol update JobId="$id" Nice=5 Requeue=0 TimeMin=5
fields "$id" Nice Requeue TimeMin
