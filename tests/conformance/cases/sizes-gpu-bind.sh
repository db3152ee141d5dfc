# Which GPUs each task sees under --gpu-bind.
cat >job.sh <<'END'
#!/bin/sh
seen() { srun -l "$@" sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort | xargs echo "$*"; }
echo "$SLURM_GPU_BIND"
seen -n4
for binding in closest single:1 map_gpu:3,1 mask_gpu:0x3,0xc 'map_gpu:0*2,1'; do seen -n4 --gpu-bind="$binding"; done
seen -n2 --gpu-bind=per_task:2
seen -n1 --gpu-bind=single:1
END
output_of -N1 -n4 --gres=gpu:4 --gpu-bind=single:2 job.sh
verdict sbatch -G1 --gpu-bind=bad --wrap true
verdict sbatch --mem-bind=bad --wrap true
