# A job needs an account that its user belongs to.
sacctmgr -i add account mine,theirs >&2
sacctmgr -i add user "$USER" Account=mine >&2
eventually sbatch --test-only -A mine --wrap true
fields "$(held -A mine)" Account QOS
for account in theirs nowhere; do
  sbatch -A $account --wrap true 2>&1 | grep -o 'Invalid account or account/partition combination specified'
done
id=$(held -A mine)
scontrol update JobId="$id" Account=theirs >&2 || echo 'update refused'
fields "$id" Account
