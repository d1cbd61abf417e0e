# Alert rules for `vmdiag watch`. They expect the scrape job to be called vmdiag.
groups:
  - name: vmdiag
    rules:
      - alert: VmdiagError
        expr: vmdiag_finding{severity="error"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }} ({{ $labels.subject }})"
          description: "Run `vmdiag health` on the node for the evidence and the fix."
      # Findings on counters come and go with the load, so this asks for half of the time.
      - alert: VmdiagWarning
        expr: >-
          count_over_time(vmdiag_finding{severity="warning"}[15m])
          > ignoring (id, severity, subject) group_left ()
          0.5 * count_over_time(vmdiag_check_interval_seconds[15m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.id }} on {{ $labels.instance }} ({{ $labels.subject }})"
          description: "Run `vmdiag health` on the node for the evidence and the fix."
      - alert: VmdiagGpuGone
        expr: >-
          count by (job, instance) (vmdiag_gpu_info offset 1h)
          > (count by (job, instance) (vmdiag_gpu_info)
          or 0 * count by (job, instance) (vmdiag_build_info))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has fewer GPUs than an hour ago"
      - alert: VmdiagStale
        expr: time() - vmdiag_last_check_timestamp_seconds > 4 * vmdiag_check_interval_seconds + 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "vmdiag on {{ $labels.instance }} has stopped checking"
      - alert: VmdiagDown
        expr: up{job="vmdiag"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "vmdiag on {{ $labels.instance }} cannot be scraped"
