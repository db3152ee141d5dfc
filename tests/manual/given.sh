# What each page's examples take for granted. tests/cluster/manual.rs sources this first, and sets PAGE.
program() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }

program job.sh true
case $PAGE in
  jobs)
    printf '#!/bin/bash\n#SBATCH --job-name=align --cpus-per-task=4 --mem=8G --time=2:00:00\nsleep 300\n' >job.sh
    ;;
  moving)
    cp "${GIVEN%/*}/slurm.conf" .
    printf '%s\n' "Cluster - 'demo'" "Parent - 'root'" "Account - 'physics':Fairshare=30:QOS='fast'" >demo.cfg
    printf '%s\n' 'Account|User|Partition|RawUsage|GrpTRESRaw' ' physics|||3600|cpu=60' >usage.txt
    ;;
  queries) sbatch --hold --job-name=fit job.sh ;;
  reservations) sacctmgr -i add account students && sacctmgr -i add user "$(id -un)" Account=students ;;
  steps)
    program solver true
    program fit true
    mkdir data && touch data/a data/b
    ;;
esac
