# A job that is preempted for good gets TERM, and ends as PREEMPTED.
victim=$(submit -p cancelled -c 4 --wrap 'trap "echo TERM >got; exit" TERM; touch up; sleep 300 & wait')
wait_file up
output_of -p urgent --wrap 'echo urgent ran'
wait_state "$victim" PREEMPTED
squeue -h -t PR -j "$victim" -o '%t %T'
cat got
grep -o 'DUE TO PREEMPTION' "slurm-$victim.out"
