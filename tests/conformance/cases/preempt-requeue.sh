# A preempted job goes back to the queue, and counts the restart.
victim=$(running -p requeued -c 4)
urgent=$(running -p urgent)
wait_state "$victim" PENDING
fields "$victim" JobState Restarts Requeue
squeue -h -j "$urgent" -o '%P %T %N'
