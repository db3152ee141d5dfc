# What scancel makes of bad arguments.
verdict scancel
verdict scancel abc
verdict scancel 9999999
verdict scancel --state=SLEEPY --name=a
verdict scancel -u no-such-user
verdict scancel --signal=NOSUCH 9999999
verdict scancel --name=no-such-job
