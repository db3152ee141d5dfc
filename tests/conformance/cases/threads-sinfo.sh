# Listings show sockets, cores and threads.
sinfo -o '%N %c %z %X %Y %Z'
sinfo -N -O NodeList,CPUs,Sockets,Cores,Threads,SocketCoreThread
scontrol show node t1 | pick CPUTot Sockets CoresPerSocket ThreadsPerCore CfgTRES
