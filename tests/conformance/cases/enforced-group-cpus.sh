# GrpTRES of an account bounds the jobs of the accounts beneath it together.
sacctmgr -i add account faculty GrpTRES=cpu=3 >&2
sacctmgr -i add account left,right Parent=faculty >&2
sacctmgr -i add user "$USER" Account=left,right >&2
eventually sbatch --test-only -A right --wrap true
sacctmgr -nP show assoc where account=faculty format=Account,GrpTRES
first=$(running -A left -c 2)
second=$(submit -A right -c 2 --wrap 'exec sleep 300')
wait_reason "$second" AssocGrpCpuLimit
squeue -h -j "$second" -o '%a %T %r'
scancel "$first"
wait_state "$second" RUNNING
squeue -h -j "$second" -o '%a %T %r'
