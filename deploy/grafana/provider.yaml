apiVersion: 1
providers:
  - name: ndserve
    type: file
    options:
      path: /etc/grafana/dashboards
