# A job's environment counts threads.
show='echo $SLURM_CPUS_ON_NODE $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE ${SLURM_NTASKS-unset}'
for options in '' '-n1' '-c3' '-N2 -n2' '--exclusive'; do
  echo "$options: $(output_of $options --wrap "$show")"
done
