# job_submit.lua changes a job, and tells its user.
fields "$(held)" Partition Comment
fields "$(held --comment=mine -t 30)" Partition Comment
fields "$(held -t 90 2>told)" Partition TimeLimit
cat told
