# prometheus --config.file=deploy/monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: thinkgate  # an alert looks for this name
    # With keys on, /metrics needs one too. Put thinkgate's metrics_key in this file: it opens nothing else.
    # With no keys, remove this line.
    authorization: {credentials_file: /etc/prometheus/thinkgate.key}
    static_configs:
      # List each instance. Behind a load balancer, every scrape would read different counters.
      - targets: ["127.0.0.1:8400"]
