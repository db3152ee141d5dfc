# --tmp keeps a job to nodes whose TmpDisk is large enough.
sinfo -h -N -p batch -o '%N %d'
sinfo -h -p batch -o '%d'
scontrol show node s3 | pick TmpDisk
id=$(running --tmp=2G)
squeue -h -j "$id" -o '%N %d'
fields "$id" MinTmpDiskNode
printf '#!/bin/sh\n#PBS -l file=2gb -W umask=027\numask; echo $SLURMD_NODENAME\n' >job.sh
output_of -x s4 job.sh
verdict sbatch --tmp=5G --wrap true
