# Tests the rules in alerts.yaml. Run it with `promtool test rules alerts.test.yaml`.
rule_files: [alerts.yaml]
tests:
  - name: a failing check alerts after five minutes, and the alert ends with the failure
    input_series:
      - series: joinwright_check_status{instance="w1", check="kernel.ip-forward", status="fail"}
        values: 1x10 stale
    alert_rule_test:
      - {alertname: JoinwrightCheckFails, eval_time: 4m, exp_alerts: []}
      - alertname: JoinwrightCheckFails
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: w1, check: kernel.ip-forward, status: fail}
            exp_annotations:
              summary: The check kernel.ip-forward fails on w1
              description: "To see the cause, run `joinwright-agent check --only kernel.ip-forward` on that host."
      - {alertname: JoinwrightCheckFails, eval_time: 12m, exp_alerts: []}

  - name: a check that stays unknown alerts, and only the listed checks alert on a warning
    input_series:
      - {series: 'joinwright_check_status{instance="w1", check="peer.agents", status="unknown"}', values: 1x40}
      - {series: 'joinwright_check_status{instance="w1", check="pki.validity", status="warn"}', values: 1x40}
      - {series: 'joinwright_check_status{instance="w1", check="kernel.cgroups", status="warn"}', values: 1x40}
    alert_rule_test:
      - alertname: JoinwrightCheckUnknown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w1, check: peer.agents, status: unknown}
            exp_annotations: {summary: The check peer.agents cannot determine its result on w1}
      - alertname: JoinwrightCheckWarns
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w1, check: pki.validity, status: warn}
            exp_annotations: {summary: The check pki.validity warns on w1}

  - name: there is an alert when an agent stops running its checks, or stops answering
    input_series:
      - {series: 'joinwright_last_round_timestamp_seconds{instance="w1"}', values: 0x20}
      - {series: 'joinwright_last_round_timestamp_seconds{instance="w2"}', values: 0+60x20}
      - {series: 'joinwright_interval_seconds{instance="w1"}', values: 60x20}
      - {series: 'joinwright_interval_seconds{instance="w2"}', values: 60x20}
      - {series: 'up{job="joinwright", instance="w3"}', values: 0x20}
    alert_rule_test:
      - alertname: JoinwrightChecksStopped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: w1}
            exp_annotations: {summary: joinwright-agent on w1 has stopped running its checks}
      - alertname: JoinwrightAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: joinwright, instance: w3}
            exp_annotations: {summary: joinwright-agent on w3 does not answer}
