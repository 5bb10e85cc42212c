# For promtool test rules. Two collectors, a and b, give the figures of some hosts twice.
rule_files: [../../../../deploy/prometheus/alerts.yml]
tests:
  - name: a host that is killed is silent; one that was stopped or cuts seldom is not
    interval: 1m
    input_series:
      - {series: 'perfleet_agent_last_seen_timestamp_seconds{host="killed",instance="a"}', values: 0+60x5 300x15}
      - {series: 'perfleet_agent_last_seen_timestamp_seconds{host="killed",instance="b"}', values: 0+60x5 300x15}
      - {series: 'perfleet_agent_last_seen_timestamp_seconds{host="stopped"}', values: 0x20}
      - {series: 'perfleet_agent_last_seen_timestamp_seconds{host="seldom"}', values: 0x20}
      - {series: 'perfleet_agent_last_seen_timestamp_seconds{host="sound"}', values: 0+60x20}
      - {series: 'perfleet_agent_recording{host="killed"}', values: 1x20}
      - {series: 'perfleet_agent_recording{host="stopped"}', values: 0x20}
      - {series: 'perfleet_agent_recording{host="seldom"}', values: 1x20}
      - {series: 'perfleet_agent_recording{host="sound"}', values: 1x20}
      - {series: 'perfleet_agent_chunk_interval_seconds{host="killed"}', values: 10x20}
      - {series: 'perfleet_agent_chunk_interval_seconds{host="stopped"}', values: 10x20}
      - {series: 'perfleet_agent_chunk_interval_seconds{host="seldom"}', values: 900x20}
      - {series: 'perfleet_agent_chunk_interval_seconds{host="sound"}', values: 10x20}
    alert_rule_test:
      - {alertname: PerfleetHostSilent, eval_time: 8m}
      - alertname: PerfleetHostSilent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {host: killed, severity: warning}
            exp_annotations:
              summary: killed has sent nothing for 4m 0s.
              description: Its agent was killed, the host is down, or it cannot reach a collector.

  - name: a tenth lost is an alert; a thousandth, or an idle host, is none
    interval: 1m
    input_series:
      - {series: 'perfleet_agent_samples_total{host="lossy",instance="a"}', values: 0+900x20}
      - {series: 'perfleet_agent_samples_total{host="lossy",instance="b"}', values: 0+900x20}
      - {series: 'perfleet_agent_lost_events_total{host="lossy",instance="a"}', values: 0+60x20}
      - {series: 'perfleet_agent_lost_events_total{host="lossy",instance="b"}', values: 0+60x20}
      - {series: 'perfleet_agent_lost_samples_total{host="lossy",instance="a"}', values: 0+40x20}
      - {series: 'perfleet_agent_lost_samples_total{host="lossy",instance="b"}', values: 0+40x20}
      - {series: 'perfleet_agent_samples_total{host="sound"}', values: 0+1000x20}
      - {series: 'perfleet_agent_lost_events_total{host="sound"}', values: 90000+1x20}
      - {series: 'perfleet_agent_lost_samples_total{host="sound"}', values: 0x20}
      - {series: 'perfleet_agent_samples_total{host="idle"}', values: 5x20}
      - {series: 'perfleet_agent_lost_events_total{host="idle"}', values: 5x20}
      - {series: 'perfleet_agent_lost_samples_total{host="idle"}', values: 0x20}
    alert_rule_test:
      - alertname: PerfleetHostLosesSamples
        eval_time: 15m
        exp_alerts:
          - exp_labels: {host: lossy, severity: warning}
            exp_annotations:
              summary: lossy loses 10% of its samples.
              description: Raise the agent's -m, or lower its speed.

  - name: a drop is an alert for half an hour
    interval: 1m
    input_series:
      - {series: 'perfleet_agent_dropped_samples_total{host="full"}', values: 7x4 900x60}
    alert_rule_test:
      - {alertname: PerfleetHostDroppedChunks, eval_time: 4m}
      - alertname: PerfleetHostDroppedChunks
        eval_time: 5m
        exp_alerts:
          - exp_labels: {host: full, severity: warning}
            exp_annotations:
              summary: full has dropped chunks.
              description: Its spool was full, or a collector refused them. The agent's log tells which.
      - {alertname: PerfleetHostDroppedChunks, eval_time: 36m}

  - name: a gap that stays is an alert; a backlog that drains, or an old gap, is none
    interval: 1m
    input_series:
      - {series: 'perfleet_agent_missing_chunks{host="gap"}', values: 0x9 3x200}
      - {series: 'perfleet_agent_missing_chunks{host="backlog"}', values: 0x9 200-10x20 0x200}
      - {series: 'perfleet_agent_missing_chunks{host="old"}', values: 5x200}
    alert_rule_test:
      - {alertname: PerfleetHostMissesChunks, eval_time: 25m}
      - alertname: PerfleetHostMissesChunks
        eval_time: 45m
        exp_alerts:
          - exp_labels: {host: gap, severity: warning}
            exp_annotations:
              summary: 3 chunks of gap have not arrived for 30 minutes.
              description: Look for them in its spool, and send them with perfleet-agent flush.
      - {alertname: PerfleetHostMissesChunks, eval_time: 3h}

  - name: a collector that cannot store or compact
    interval: 1m
    input_series:
      - series: 'perfleet_collector_requests_total{instance="a",route="/api/v1/streams/*/chunks/*",code="507"}'
        values: 0+60x20
      - series: 'perfleet_collector_requests_total{instance="b",route="/api/v1/streams/*/chunks/*",code="503"}'
        values: 0 9x20
      - series: 'perfleet_collector_requests_total{instance="b",route="/api/v1/streams/*/chunks/*",code="200"}'
        values: 0+60x20
      - {series: 'perfleet_compaction_lag_seconds{instance="a"}', values: 900+60x20}
      - {series: 'perfleet_compaction_lag_seconds{instance="b"}', values: 40x20}
    alert_rule_test:
      - alertname: PerfleetIngestFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, route: /api/v1/streams/*/chunks/*, severity: critical}
            exp_annotations:
              summary: a cannot store chunks.
              description: Agents keep them until their spools are full. The collector's log names the cause.
      - alertname: PerfleetCompactionBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Chunks wait 30m 0s for compaction.
              description: Queries slow down and storage grows. The collector lacks CPU time or disk space.

  - name: a disk that fills within a day, and one that lasts
    interval: 1m
    input_series:
      - {series: 'perfleet_collector_disk_spare_bytes{instance="a"}', values: 1000-1x120}
      - {series: 'perfleet_collector_disk_spare_bytes{instance="b"}', values: 2000-1x120}
    alert_rule_test:
      - alertname: PerfleetDiskFillingUp
        eval_time: 2h
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a will run out of disk space within a day.
              description: It then refuses chunks. Free some space, or lower --max-disk or --retain.
