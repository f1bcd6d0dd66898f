# Receivers and routes for `rayledger run --alerts FILE`. docs/alerting.md describes every field.
# To see what it would have sent: rayledger alerts --alerts examples/alerts.yaml --since 7d

cluster: prod-eu
copy_labels: [team]

receivers:
  - name: oncall
    type: alertmanager
    url:
      - http://alertmanager-0.alertmanager-operated.monitoring:9093
      - http://alertmanager-1.alertmanager-operated.monitoring:9093

  - name: ml-chat
    type: slack
    url: {env: SLACK_WEBHOOK_URL}

  - name: tickets
    type: webhook
    url: https://tickets.example.com/hooks/ray
    secret: {file: /etc/rayledger/secrets/tickets}
    # Everyone who reads the tickets may read the pods' logs too.
    logs: true

routes:
  - namespace: [dev-*, sandbox]
    to: []
    stop: true

  - severity: critical
    to: oncall

  - labels: {team: ml}
    to: ml-chat

  - kind: [JobFailed, VersionSkew]
    to: tickets

heartbeat:
  url: {env: DEAD_MANS_SWITCH_URL}
  every: 1m
