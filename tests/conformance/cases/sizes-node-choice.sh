# --ntasks-per-socket, --prefer, --contiguous and counts of features.
nodes() { echo "$*: $(output_of "$@" --wrap 'echo $SLURM_JOB_NODELIST $SLURM_NTASKS_PER_SOCKET')"; }
nodes -n8 --ntasks-per-socket=2
nodes -x s4 --prefer=new
nodes -x s4 --prefer=new -C old
nodes -x s2,s4 -N2 -C 'new*1'
nodes -x s2 -N3 -C '[old*1&new*2]'
nodes -x s2 -N2 --contiguous
verdict sbatch --prefer=none_has_it --wrap true
verdict sbatch -N1 -n5 --ntasks-per-socket=2 --wrap true
running -w 's[3-4]' --exclusive >/dev/null
nodes -x s2 --prefer=new
id=$(held --ntasks-per-socket=2 --prefer=new --contiguous --gpu-bind=closest -G1)
squeue -h -j "$id" -O MinTmpDisk,NTPerSocket,Prefer,Contiguous,tres-bind
fields "$id" NtasksPerN:B:S:C Prefer Contiguous TresBind
