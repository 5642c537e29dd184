# These rules assume that all workers of one deployment share a `job` label.
groups:
  - name: freshet
    rules:
      - alert: FreshetAbsent
        expr: absent(freshet_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Freshet worker is being scraped, so keys may be going stale."

      - alert: FreshetNoLeader
        expr: max by (job) (freshet_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No worker is the leader. Check that the workers can reach Redis."

      - alert: FreshetLagging
        expr: max by (job, stream) (freshet_lag_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Changes on {{ $labels.stream }} are up to {{ $value | humanizeDuration }} behind. Run freshet status."

      - alert: FreshetStalled
        expr: freshet_stalled_sources > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A Redis failure prevents {{ $labels.instance }} from applying changes."

      - alert: FreshetCacheBroken
        expr: max by (job, cache) (freshet_cache_broken) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The cache {{ $labels.cache }} no longer matches the database schema. Run freshet check."

      - alert: FreshetStaleKeys
        expr: sum by (job, cache) (increase(freshet_audit_stale_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit found stale keys of {{ $labels.cache }}. Check for writes that bypass the binlog."

      - alert: FreshetBinlogFlapping
        expr: increase(freshet_binlog_reconnects_total[10m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} repeatedly loses its binlog connection. Check for another replica with the same server ID."

      - alert: FreshetScheduleFailing
        expr: >-
          sum by (job, cache) (increase(freshet_schedule_runs_total{result="failed"}[30m])) > 0
          unless sum by (job, cache) (increase(freshet_schedule_runs_total{result="ok"}[30m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Scheduled reloads of {{ $labels.cache }} fail. Run freshet status."

      - alert: FreshetLoadsRefused
        expr: max by (job, cache) (freshet_client_breaker_open) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Loads of {{ $labels.cache }} from MySQL keep failing, and the circuit breaker is open."

      - alert: FreshetWriteBackBehind
        expr: max by (job, cache) (freshet_writeback_oldest_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Writes to {{ $labels.cache }} have waited {{ $value | humanizeDuration }} for MySQL."

      - alert: FreshetDeadLetters
        expr: sum by (job, cache) (increase(freshet_writeback_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "MySQL rejected writes to {{ $labels.cache }}. Run freshet writeback dead list."

      - alert: FreshetWritesLost
        expr: sum by (job, cache) (increase(freshet_writeback_log_losses_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Redis lost the write-back log of {{ $labels.cache }}, perhaps with acknowledged writes."

      - alert: FreshetUnreadableMessages
        expr: sum by (job, topic) (increase(freshet_kafka_unreadable_messages_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages on {{ $labels.topic }} cannot be decoded, and each causes a sweep."

      - alert: FreshetPublishFailing
        expr: increase(freshet_kafka_publish_failures_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot publish changes to Kafka."
