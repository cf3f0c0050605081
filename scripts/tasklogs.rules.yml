# Prometheus alerting rules. They expect the agents to be scraped under the job name "tasklogs".
groups:
  - name: tasklogs
    rules:
      - alert: TasklogsDown
        expr: up{job="tasklogs"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nothing guards the log disks of {{ $labels.instance }}."
      - alert: TasklogsNotScraped
        expr: absent(up{job="tasklogs"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No agent is scraped under the job name tasklogs, so a silent one would go unnoticed."
      - alert: TasklogsDiskStalled
        expr: tasklogs_disk_stalled == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.disk }} on {{ $labels.instance }} does not answer."
      - alert: TasklogsPassesFailing
        expr: time() - tasklogs_last_good_pass_timestamp_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No pass on {{ $labels.instance }} has been clean for 15 minutes. Run: tasklogs events --type agent.error"
      - alert: TasklogsDiskUnderFloor
        expr: tasklogs_disk_free_bytes < tasklogs_disk_floor_bytes or tasklogs_disk_free_inodes < tasklogs_disk_floor_inodes
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.disk }} on {{ $labels.instance }} stays under its floor."
      - alert: TasklogsOverCumulativeLimit
        expr: tasklogs_usage_bytes > tasklogs_cumulative_limit_bytes
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Logs on {{ $labels.instance }} stay over cumulativeLimit."
      - alert: TasklogsManyKills
        expr: sum(increase(tasklogs_kills_total[15m])) > 20
        labels: { severity: warning }
        annotations:
          summary: "More than 20 tasks were killed in 15 minutes. A job may be failing everywhere, or a limit may be too low."
      - alert: TasklogsAlertsLost
        expr: increase(tasklogs_dropped_lines_total[1h]) > 0 or increase(tasklogs_hook_failures_total[1h]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is dropping events, or cannot deliver them."
      - alert: TasklogsOnlyReporting
        expr: tasklogs_dry_run == 1
        for: 8d
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has been rehearsing or paused for more than a week."
