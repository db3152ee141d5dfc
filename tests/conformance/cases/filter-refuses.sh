# job_submit.lua refuses a submission or an update, with its own words.
sbatch -J forbidden --wrap true 2>told
echo "status $?"
grep -o 'no job may be called forbidden' told
id=$(held -J allowed)
scontrol update JobId="$id" JobName=forbidden || echo 'update refused'
fields "$id" JobName
