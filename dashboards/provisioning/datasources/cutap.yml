apiVersion: 1
datasources:
  - name: Prometheus
    uid: cutap-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData:
      # Prometheus's scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 15s
