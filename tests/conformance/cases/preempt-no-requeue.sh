# A job that may not be requeued is ended instead.
victim=$(running -p requeued -c 4 --no-requeue)
running -p urgent >&2
wait_gone "$victim"
fields "$victim" JobState Restarts Requeue
