# Options that scripts carry from site to site, and that change nothing on this one.
for option in --wckey=key --oversubscribe --ntasks-per-core=1 --distribution=block --use-min-nodes \
  --mail-type=NONE --sockets-per-node=1 --hint=compute_bound; do
  verdict sbatch -H $option --wrap true
done
