# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: fires only if no worker is the leader
    interval: 1m
    input_series:
      - {series: 'freshet_leader{job="shop", instance="a"}', values: 1x4 0x5}
      - {series: 'freshet_leader{job="shop", instance="b"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: FreshetNoLeader}
      - eval_time: 7m
        alertname: FreshetNoLeader
        exp_alerts:
          - exp_labels: {job: shop, severity: critical}
            exp_annotations: {summary: "No worker is the leader. Check that the workers can reach Redis."}

  - name: fires on sustained lag, not on a spike
    interval: 1m
    input_series:
      - {series: 'freshet_lag_seconds{job="shop", stream="binlog"}', values: 1 90 1 1 90x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: FreshetLagging}
      - eval_time: 7m
        alertname: FreshetLagging
        exp_alerts:
          - exp_labels: {job: shop, stream: binlog, severity: critical}
            exp_annotations: {summary: Changes on binlog are up to 1m 30s behind. Run freshet status.}
