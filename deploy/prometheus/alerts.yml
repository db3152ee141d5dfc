# Alerts for one cluster whose controllers are all scraped under the job name "berth".
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: max(berth_raft_is_leader) == 0 or absent(berth_raft_is_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so commands fail and no job starts. Running jobs go on.
          description: Bring back a majority of the controllers. `berth doctor` says which are missing.
      - alert: BerthControllerIsDown
        expr: up{job="berth"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Restart or replace it before another fails.
      - alert: BerthControllerIsOutOfTouch
        expr: berth_raft_staleness_seconds > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The state of {{ $labels.instance }} may be {{ $value | humanizeDuration }} old."
          description: Check its network and its disk.
      - alert: BerthElectsOften
        expr: max(changes(berth_raft_term[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: There have been {{ $value }} elections in half an hour.
          description: Check the network between the controllers, and their load.
      - alert: BerthDiskIsSlow
        expr: histogram_quantile(0.9, rate(berth_log_sync_seconds_bucket[10m])) > 0.128
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          description: Every write waits for a sync. Give the controller's state a local disk of its own.
      - alert: BerthDiskIsFilling
        expr: berth_disk_free_bytes < 1024 ^ 3 + 2 * berth_snapshot_bytes
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B left."
          description: Free some space. Writes stop when a majority of the disks are full.
      - alert: BerthClockIsOff
        expr: abs(berth_clock_offset_seconds) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from the cluster's."
          description: Check its time service.
      - alert: BerthCertificateIsNotRenewed
        expr: berth_certificate_left_seconds < berth_certificate_lifetime_seconds / 2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}."
          description: It should have renewed itself by now. Its log says why it has not.
      - alert: BerthNodesAreOut
        expr: >-
          sum by (instance) (berth_nodes{state=~"down|not_responding"}) / sum by (instance) (berth_nodes) > 0.1
          and on (instance) berth_raft_is_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes are down or silent."
          description: "`sinfo -R` lists them."
      - alert: BerthQueueIsNearlyFull
        expr: >-
          sum by (instance) (berth_jobs) / max by (instance) (berth_jobs_limit) > 0.9
          and on (instance) berth_raft_is_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue is at {{ $value | humanizePercentage }} of its limit.
          description: Submissions past the limit are refused. Raise it, or find the user who fills it.
      - alert: BerthSchedulerIsSlow
        expr: histogram_quantile(0.9, rate(berth_scheduler_cycle_seconds_bucket[10m])) > 0.512
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A turn of the leader's loop takes {{ $value | humanizeDuration }}.
          description: Writes wait for that loop. `sdiag` shows its depth, and who calls most.
