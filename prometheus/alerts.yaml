# Prometheus alert rules for the metrics of joinwright-agent. They expect the scrape job to be called joinwright.
# In a metric's name, a "round" is one run of the agent's checks.
groups:
  - name: joinwright
    rules:
      - alert: JoinwrightCheckFails
        expr: joinwright_check_status{status="fail"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.instance }}"
          description: "To see the cause, run `joinwright-agent check --only {{ $labels.check }}` on that host."
      - alert: JoinwrightCheckUnknown
        expr: joinwright_check_status{status="unknown"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} cannot determine its result on {{ $labels.instance }}"
      # These warnings turn into an outage if nobody acts on them.
      - alert: JoinwrightCheckWarns
        expr: joinwright_check_status{status="warn", check=~"pki.validity|host.disk|etcd.(size|churn|quorum|snapshots)"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} warns on {{ $labels.instance }}"
      - alert: JoinwrightChecksStopped
        expr: time() - joinwright_last_round_timestamp_seconds > 3 * joinwright_interval_seconds + 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "joinwright-agent on {{ $labels.instance }} has stopped running its checks"
      - alert: JoinwrightAgentDown
        expr: up{job="joinwright"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "joinwright-agent on {{ $labels.instance }} does not answer"
