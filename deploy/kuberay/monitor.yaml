# For the Prometheus Operator. A job's driver runs in its cluster's head pod.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: t2igan
spec:
  jobLabel: app.kubernetes.io/part-of
  selector:
    matchLabels: {app.kubernetes.io/part-of: t2igan}
  podMetricsEndpoints:
    - {port: t2igan, interval: 15s, honorLabels: true}
