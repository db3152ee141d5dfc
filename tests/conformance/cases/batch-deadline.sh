# A job that cannot end by its deadline is not run.
verdict sbatch -H --deadline=now+1hour -t 30 --wrap true
verdict sbatch --deadline=2001-01-01 -t 30 --wrap true
fields "$(held --time-min=10 -t 30)" TimeLimit TimeMin
