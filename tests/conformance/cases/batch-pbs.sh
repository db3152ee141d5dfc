# #PBS lines are options too, unless --ignore-pbs is given.
printf '#!/bin/sh\n#PBS -N torque\n#PBS -l walltime=00:20:00\n#PBS -q debug\ntrue\n' >job.sh
fields "$(submit -H job.sh)" JobName TimeLimit Partition
fields "$(submit -H --ignore-pbs job.sh)" JobName TimeLimit Partition
