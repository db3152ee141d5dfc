# scancel -w cancels the jobs that run on a node.
a=$(running -J a -w n01) b=$(running -J b -w n02) c=$(running -J c -w 'n0[2-3]')
scancel -w n02
wait_gone "$b,$c"
squeue -h -t all -j "$a,$b,$c" -S i -o '%j %T'
