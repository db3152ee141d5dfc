#!/bin/sh
# Tries each bound of a job on a cluster of site.toml, and prints checks.out. It runs on this host and in a
# virtual machine, where it has only BusyBox.
# shellcheck disable=SC2016
set -u

submit() { sbatch --parsable "$@"; }
until_true() { until "$@"; do sleep 0.2; done; }
is_gone() { [ -z "$(squeue -h -j "$1")" ]; }
result() {
  until_true is_gone "$1"
  sacct -nXP -j "$1" -o State,ExitCode
}

echo "== CPUs"
job=$(submit -o cpus --wrap 'own=$(nproc); taskset -p ffffffff $$ >/dev/null; echo "$own" "$(nproc)"')
result "$job"
read -r before after <cpus
[ "$before" = "$after" ] && [ "$after" -lt "$(nproc)" ] && echo "kept to its own"

echo "== memory"
neighbour=$(submit --mem=100M -o none --wrap 'touch ready; until [ -e gate ]; do sleep 0.2; done')
until_true test -e ready
result "$(submit --mem=50M -o hog --wrap 'dd if=/dev/zero of=/dev/null bs=200M count=1')"
grep -o 'Detected 1 oom-kill event' hog
job=$(submit --mem=100M -o none --wrap 'dd if=/dev/zero of=/dev/null bs=60M count=1')
result "$job"
peak=$(sacct -nP --noconvert -j "$job.batch" -o MaxRSS)
[ "${peak%K}" -gt 60000 ] && [ "${peak%K}" -lt 100000 ] && echo "its peak is on record"
touch gate
result "$neighbour"

echo "== devices"
try='for gpu in full random; do head -c1 /dev/$gpu >/dev/null 2>&1 && echo "$gpu"; done; echo "[${CUDA_VISIBLE_DEVICES-}] [${ROCR_VISIBLE_DEVICES-}] [${SLURM_JOB_GPUS-}]"'
first=$(submit --gres=gpu:1 -o first --wrap "$try; touch holds; until [ -e done ]; do sleep 0.2; done")
until_true test -e holds
result "$(submit --gres=gpu:1 -o second --wrap "$try")"
result "$(submit -o third --wrap "$try")"
touch 'done'
result "$first"
cat first second third

echo "== steps"
cat >steps <<'END'
#!/bin/sh
srun -n1 --mem=40M dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null
srun -n1 --gres=gpu:1 sh -c 'head -c1 /dev/random >/dev/null 2>&1 || echo "one GPU: $CUDA_VISIBLE_DEVICES"'
srun -n1 --exact --cpu-bind=none nproc >narrow
srun -n1 sh -c 'held=$(yes | head -c 20000000); touch holding; until [ -e measured ]; do sleep 0.2; done'
END
job=$(submit -n2 --mem=500M --gres=gpu:2 -o steps.out steps)
until_true test -e holding
peak=$(sstat -nP --noconvert -j "$job" -o JobID,MaxRSS | sed -n "s/^$job.3|\(.*\)K/\1/p")
[ "$peak" -gt 19000 ] && echo "a running step is measured"
touch measured
result "$job"
sacct -nP -j "$job.0" -o State
cat steps.out
[ "$(cat narrow)" = "$after" ] && echo "a step is kept to its part"

echo "== suspension"
job=$(submit -o none --wrap 'echo $$ >pid; while :; do echo >>ticks; sleep 0.1; done')
until_true test -s ticks
scontrol suspend "$job"
# Its node answers only once it has done all that it was told before.
sstat -n -j "$job" >/dev/null
scancel -f -s CONT "$job"
sleep 0.5
ticks=$(wc -l <ticks)
sleep 1
[ "$(wc -l <ticks)" = "$ticks" ] && squeue -h -j "$job" -o %T
scontrol resume "$job"
has_ticked() { [ "$(wc -l <ticks)" -gt "$ticks" ]; }
until_true has_ticked
scontrol suspend "$job"
scancel "$job"
result "$job"

echo "== descendants"
cat >hop <<'END'
echo >>hops
setsid sh hop &
END
result "$(submit -o none --wrap 'sed "s/.*://" /proc/self/cgroup | grep -o "berth\.[0-9a-f]*" | head -n1 >prefix; sh hop; sleep 1')"
hops=$(wc -l <hops)
sleep 1
[ "$hops" -gt 1 ] && [ "$(wc -l <hops)" = "$hops" ] && echo "a process that keeps forking is gone"
[ -s prefix ] && echo "cgroups left: $(find /sys/fs/cgroup -name "$(cat prefix).*" 2>/dev/null | wc -l)"
