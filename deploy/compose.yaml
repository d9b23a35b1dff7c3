# ndserve with Prometheus and Grafana, reachable from this machine only. See docs/deployment.md.
name: ndserve

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  ndserve:
    <<: *confined
    build:
      context: ..
      target: cpu
    image: ndserve:cpu
    pull_policy: build
    command: serve ${SERVE:-/models --watch}
    environment:
      NDSERVE_API_KEY: ${API_KEY:?choose a key for callers and for Prometheus}
      # For a private or gated model on the hub. It is passed on only if it is set.
      HF_TOKEN:
      NDSERVE_DRAIN_SECONDS: "25"
      # By the sum in docs/operations.md, these keep three models within mem_limit.
      NDSERVE_MAX_BODY_BYTES: 64MiB
      NDSERVE_MAX_QUEUE_BYTES: 256MiB
      NDSERVE_MAX_RUN_BYTES: 512MiB
      NDSERVE_MAX_PIXELS: "50000000"
      NDSERVE_MAX_LIST_VALUES: "4000000"
    mem_limit: 12g
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    volumes:
      - ${MODELS:-../models}:/models:ro
      # It holds the copies of weights.
      - /var/tmp
      - hub-cache:/cache
    ports: ["127.0.0.1:8080:8080"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.2
    secrets: [api-key]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.5
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ndserve.json
      # Each of these would call out to the internet.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/ndserve.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/ndserve.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/ndserve.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  api-key:
    environment: API_KEY

volumes:
  hub-cache:
  prometheus:
  grafana:
