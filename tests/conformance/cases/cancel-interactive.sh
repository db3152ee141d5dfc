# scancel -i asks about each job, until it has a yes or a no.
first=$(held -J one) second=$(held -J two -p debug)
printf 'n\nwhat\ny\n' | scancel -i "$first" "$second" | sed -E 's/job_id=[0-9]+/job_id=ID/g'
echo
squeue -h -t all -j "$first,$second" -S i -o '%j %T'
