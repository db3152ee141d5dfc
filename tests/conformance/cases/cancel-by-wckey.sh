# A job keeps its wckey, which can be changed, and scancel selects by it.
a=$(held -J a --wckey=red) b=$(held -J b --wckey=red) c=$(held -J c)
scontrol update JobId="$b" WCKey=blue
scancel --wckey=red
squeue -h -t all -j "$a,$b,$c" -S i -o '%j %w %T'
