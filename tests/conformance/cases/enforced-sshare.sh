# sshare lists an account's users with their shares.
sacctmgr -i add account sharing Fairshare=4 >&2
sacctmgr -i add user "$USER" Account=sharing Fairshare=3 >&2
sacctmgr -i add user daemon Account=sharing Fairshare=1 >&2
eventually sbatch --test-only -A sharing --wrap true
sshare -P -A sharing -u daemon -o Account,User,RawShares,RawUsage
sshare -nP -U -A sharing -o User,RawShares,NormShares | mask
