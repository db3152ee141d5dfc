# A job may use only the QOS of its association, and gets the default one.
sacctmgr -i add qos bronze,silver,gold >&2
sacctmgr -i add account metals >&2
sacctmgr -i add user "$USER" Account=metals QOS=bronze,silver DefaultQOS=silver >&2
eventually sbatch --test-only -A metals --wrap true
sacctmgr -nP show assoc where account=metals user="$USER" format=Account,QOS,DefaultQOS
fields "$(held -A metals)" QOS
fields "$(held -A metals -q bronze)" QOS
sbatch -A metals -q platinum --wrap true 2>&1 | grep -o 'Invalid qos specification'
