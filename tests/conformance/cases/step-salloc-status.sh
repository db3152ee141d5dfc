# salloc ends with its command's status, and gives the allocation back.
salloc -Q -J lent -n2 sh -c 'echo $SLURM_JOB_NAME $SLURM_NTASKS; exit 4'
echo "status $?"
eventually prints '' squeue -h
