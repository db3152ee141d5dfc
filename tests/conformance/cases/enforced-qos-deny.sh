# With DenyOnLimit, a job over a limit of its QOS is refused.
sacctmgr -i add qos strict Flags=DenyOnLimit MaxWall=20 MaxTRESPerJob=cpu=2 >&2
sacctmgr -i add account denied >&2
sacctmgr -i add user "$USER" Account=denied QOS=strict DefaultQOS=strict >&2
eventually sbatch --test-only -A denied --wrap true
sacctmgr -nP show qos strict format=Name,Flags,MaxWall,MaxTRES
for option in -t30 -c3; do
  sbatch -A denied $option --wrap true 2>&1 | grep -oE 'QOSMax[A-Za-z]+|Job violates accounting/QOS policy' | sort
done
fields "$(held -A denied -t20 -c2)" TimeLimit NumCPUs
