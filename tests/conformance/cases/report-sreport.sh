# sreport's columns, for a time before the cluster had jobs.
for report in 'cluster AccountUtilizationByUser' 'cluster UserUtilizationByAccount' 'user TopUsage'; do
  sreport -P $report start=2020-01-01 end=2020-01-02
done
