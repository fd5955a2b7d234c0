apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: evalstream
spec:
  # Gives job="evalstream", by which the rules know a worker that has never answered.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: evalstream}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
