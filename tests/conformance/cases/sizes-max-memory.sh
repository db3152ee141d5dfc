# Over MaxMemPerCPU a job gets more CPUs, and over MaxMemPerNode it is refused.
scontrol show partition percpu | pick MaxMemPerCPU
scontrol show partition pernode | pick MaxMemPerNode
for asked in --mem=1000 --mem=3500 --mem-per-cpu=2500 '--mem-per-cpu=1500 -N1 -n2'; do
  # shellcheck disable=SC2086
  echo "$asked: $(output_of -p percpu $asked --wrap 'echo $SLURM_CPUS_ON_NODE')"
done
verdict sbatch -H -p pernode --mem=4000 --wrap true
verdict sbatch -H -p pernode --mem=4001 --wrap true
verdict sbatch -H -p pernode --mem=0 --wrap true
verdict sbatch -H -p pernode --mem-per-cpu=3000 -c2 --wrap true
