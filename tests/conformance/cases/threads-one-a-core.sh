# Three ways to ask for one thread of each core. The job is charged for both.
for option in --hint=nomultithread --threads-per-core=1 --ntasks-per-core=1; do
  id=$(running -N1 -n2 $option)
  echo "$option: $(squeue -h -j "$id" -o %C)"
  scancel "$id"
done
verdict sbatch --threads-per-core=4 --wrap true
