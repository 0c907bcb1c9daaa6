global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One target for each host that runs `cutap serve`, `cutap run` or `cutap demo`.
  - job_name: cutap
    static_configs:
      - targets: ["127.0.0.1:19400"]
  # Optional: it fills the overview's "Beside dcgm-exporter" row.
  - job_name: dcgm
    static_configs:
      - targets: ["127.0.0.1:9400"]
