# A job's --open-mode holds for the files of its steps too.
echo before | tee kept >lost
wait_gone "$(submit --open-mode=append --wrap 'srun -o kept echo after')"
wait_gone "$(submit --wrap 'srun -o lost echo after')"
head kept lost
