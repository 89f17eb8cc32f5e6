apiVersion: 1
providers:
  - {name: boldcast, folder: boldcast, type: file, options: {path: /etc/grafana/boldcast}}
