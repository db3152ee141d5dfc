# The fields from which seff works out a job's efficiency.
id=$(submit -c 2 --mem=300 --wrap 'exit 3')
wait_acct "$id" 2
sacct -P -n -a -j "$id" -o JobID,State,Cluster,AllocCPUS,ReqMem,ExitCode,NNodes,NTasks | mask A="$id"
