apiVersion: 1
providers:
  - {name: t2igan, type: file, options: {path: /etc/grafana/dashboards}}
