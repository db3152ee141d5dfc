# hold and release take a job's name.
for name in twin twin other; do submit -J $name --begin=now+1hour --wrap true >&2; done
scontrol uhold jobname=twin
squeue -h -S i -o '%j %r' | sed 's/None/BeginTime/'
scontrol release name=twin
squeue -h -o %r | grep -c Held
verdict scontrol hold jobname=no-such-job
