# sstat lists the steps of a running job.
id=$(submit --wrap "srun sh -c 'touch up; $GATE'")
wait_file up
sstat -a -P -j "$id" -o JobID | mask A="$id"
sstat -n -P -j "$id.batch" -o JobID | mask A="$id"
