global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # NdserveDown looks for this job name.
  - job_name: ndserve
    metrics_path: /metrics
    authorization:
      credentials_file: /run/secrets/api-key
    static_configs:
      - targets: ["ndserve:8080"]
