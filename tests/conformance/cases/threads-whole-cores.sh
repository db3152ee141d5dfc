# A job gets whole cores, and memory for each of their threads.
for options in '-n1' '-c3' '-N1 -n3' '-N2'; do
  id=$(running $options)
  echo "$options: $(fields "$id" NumCPUs NumTasks CPUs/Task TRES)"
  scancel "$id"
done
