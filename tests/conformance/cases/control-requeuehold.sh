# requeuehold puts a running job back in the queue, held.
id=$(running)
scontrol requeuehold "$id"
wait_state "$id" PENDING
fields "$id" JobState Priority Restarts
scontrol release "$id"
scontrol update JobId="$id" StartTime=now
wait_state "$id" RUNNING
fields "$id" JobState Restarts
