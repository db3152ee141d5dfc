# sprio shows the weights, and the factors of a waiting job.
sacctmgr -i add qos highest Priority=1000 >&2
sacctmgr -i add account ranked >&2
sacctmgr -i add user "$USER" Account=ranked QOS=highest DefaultQOS=highest >&2
eventually sbatch --test-only -A ranked --wrap true
running -A ranked -N2 --exclusive >&2
id=$(submit -A ranked --nice=7 --wrap true)
wait_reason "$id" Resources
sprio -j "$id" -o '%r %Y %Q %P %N'
sprio -h -j "$id" -o '%q %p'
squeue -h -j "$id" -o %Q
