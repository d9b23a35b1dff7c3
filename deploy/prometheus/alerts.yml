groups:
  - name: ndserve
    rules:
      - alert: NdserveDown
        expr: up{job="ndserve"} == 0 or absent(up{job="ndserve"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot scrape {{ or $labels.instance \"any ndserve\" }}"
          description: The server is down, or Prometheus lacks its API key.

      - alert: NdserveModelNotReady
        expr: ndserve_model_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} does not serve on {{ $labels.instance }}"
          description: GET /models gives its state and the cause.

      - alert: NdserveModelStale
        expr: ndserve_model_stale == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} serves older files on {{ $labels.instance }}"
          description: Its newest files failed to load. The log gives the cause.

      # Callers' own mistakes are left out, and overload has its own alert.
      - alert: NdserveFailingRequests
        expr: >-
          sum by (job, model) (rate(ndserve_errors_total{model!="", reason=~"internal|deadline|unavailable"}[5m]))
          / sum by (job, model) (rate(ndserve_requests_total[5m]))
          > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} fail"
          description: They miss their deadline, find the model unavailable, or meet a fault.

      - alert: NdserveOverloaded
        expr: >-
          sum by (job, model) (rate(ndserve_errors_total{model!="", reason="overload"}[5m]))
          / sum by (job, model) (rate(ndserve_requests_total[5m]))
          > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model }} are refused"
          description: Its queue is full. Add replicas, workers or cores.

      - alert: NdserveSlowQueue
        expr: >-
          histogram_quantile(0.95, sum by (job, model, le) (rate(ndserve_queue_seconds_bucket[5m])))
          > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One request in twenty to {{ $labels.model }} waits over a second to run"
          description: The server is near its capacity.

      - alert: NdserveWorkersDying
        expr: increase(ndserve_worker_restarts_total[15m]) > 2
        labels:
          severity: warning
        annotations:
          summary: "Workers keep dying on {{ $labels.instance }}"
          description: Compare its memory with the container's limit.
