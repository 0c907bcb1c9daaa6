apiVersion: 1
providers:
  - name: cutap
    folder: cutap
    type: file
    options:
      path: /etc/grafana/cutap
