# Alert rules for Prometheus; docs/reference/metrics.md explains them. Every collector of a fleet
# gives the same figures for an agent, so these take the largest by host.
groups:
  - name: perfleet-agents
    rules:
      - alert: PerfleetHostSilent
        expr: >
          time() - max by (host) (perfleet_agent_last_seen_timestamp_seconds)
            > 120 + 3 * max by (host) (perfleet_agent_chunk_interval_seconds)
          and max by (host) (perfleet_agent_recording) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.host }} has sent nothing for {{ $value | humanizeDuration }}.'
          description: Its agent was killed, the host is down, or it cannot reach a collector.

      - record: host:perfleet_agent_lost:increase10m
        expr: >
          max by (host) (increase(perfleet_agent_lost_events_total[10m])
            + increase(perfleet_agent_lost_samples_total[10m]))

      - alert: PerfleetHostLosesSamples
        expr: >
          host:perfleet_agent_lost:increase10m
            / (host:perfleet_agent_lost:increase10m
              + max by (host) (increase(perfleet_agent_samples_total[10m]))) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.host }} loses {{ $value | humanizePercentage }} of its samples.'
          description: Raise the agent's -m, or lower its speed.

      - alert: PerfleetHostDroppedChunks
        expr: max by (host) (increase(perfleet_agent_dropped_samples_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.host }} has dropped chunks.'
          description: Its spool was full, or a collector refused them. The agent's log tells which.

      # After an outage the newest chunks come first, so only a gap that stays is a loss.
      - alert: PerfleetHostMissesChunks
        expr: >
          max by (host) (min_over_time(perfleet_agent_missing_chunks[30m]))
            - max by (host) (min_over_time(perfleet_agent_missing_chunks[2h])) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} chunks of {{ $labels.host }} have not arrived for 30 minutes.'
          description: Look for them in its spool, and send them with perfleet-agent flush.

  - name: perfleet-collectors
    rules:
      - alert: PerfleetIngestFailing
        expr: >
          sum without (code) (rate(perfleet_collector_requests_total{
            route="/api/v1/streams/*/chunks/*", code=~"5.."}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot store chunks.'
          description: Agents keep them until their spools are full. The collector's log names the cause.

      - alert: PerfleetS3KeysNotRenewed
        expr: increase(perfleet_collector_s3_credentials_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot renew its S3 keys.'
          description: It stores nothing once they expire. The collector's log names the cause.

      - alert: PerfleetDiskFillingUp
        expr: predict_linear(perfleet_collector_disk_spare_bytes[6h], 86400) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} will run out of disk space within a day.'
          description: It then refuses chunks. Free some space, or lower --max-disk or --retain.

      - alert: PerfleetCompactionBehind
        expr: perfleet_compaction_lag_seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Chunks wait {{ $value | humanizeDuration }} for compaction.'
          description: Queries slow down and storage grows. The collector lacks CPU time or disk space.
