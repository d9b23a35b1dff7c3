# For `promtool test rules`. Each alert has a case that fires and a near miss that does not.
rule_files:
  - ../../deploy/prometheus/alerts.yml

tests:
  - name: a replica that stays down, and one that misses a scrape
    interval: 1m
    input_series:
      - {series: 'up{job="ndserve", instance="a"}', values: 1 0 0 0 0}
      - {series: 'up{job="ndserve", instance="b"}', values: 1 1 1 0 0}
      - {series: 'up{job="other", instance="c"}', values: 0 0 0 0 0}
    alert_rule_test:
      - alertname: NdserveDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: ndserve, instance: a, severity: critical}
            exp_annotations:
              summary: Prometheus cannot scrape a
              description: &down The server is down, or Prometheus lacks its API key.

  - name: no replica at all
    interval: 1m
    alert_rule_test:
      - alertname: NdserveDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: ndserve, severity: critical}
            exp_annotations: {summary: Prometheus cannot scrape any ndserve, description: *down}

  - name: a model that fails, and one that is slow to load
    interval: 1m
    input_series:
      - {series: 'ndserve_model_ready{instance="a", model="broken"}', values: 0x12}
      - {series: 'ndserve_model_ready{instance="a", model="large"}', values: 1x4 0x7}
      - {series: 'ndserve_model_ready{instance="a", model="good"}', values: 1x12}
    alert_rule_test:
      - alertname: NdserveModelNotReady
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, model: broken, severity: critical}
            exp_annotations:
              summary: broken does not serve on a
              description: GET /models gives its state and the cause.

  - name: new files that stay broken, and ones that are still being copied
    interval: 1m
    input_series:
      - {series: 'ndserve_model_stale{instance="a", model="broken"}', values: 1x12}
      - {series: 'ndserve_model_stale{instance="a", model="copying"}', values: 0x8 1x3}
      - {series: 'ndserve_model_stale{instance="a", model="good"}', values: 0x12}
    alert_rule_test:
      - alertname: NdserveModelStale
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, model: broken, severity: warning}
            exp_annotations:
              summary: broken serves older files on a
              description: Its newest files failed to load. The log gives the cause.

  - name: failures and overload are told apart from each other and from callers' mistakes
    interval: 1m
    input_series:
      - {series: 'ndserve_requests_total{model="failing", code="200"}', values: 0+970x12}
      - {series: 'ndserve_requests_total{model="failing", code="504"}', values: 0+20x12}
      - {series: 'ndserve_requests_total{model="failing", code="500"}', values: 0+10x12}
      - {series: 'ndserve_errors_total{model="failing", reason="deadline"}', values: 0+20x12}
      - {series: 'ndserve_errors_total{model="failing", reason="internal"}', values: 0+10x12}
      - {series: 'ndserve_requests_total{model="busy"}', values: 0+1000x12}
      - {series: 'ndserve_errors_total{model="busy", reason="overload"}', values: 0+20x12}
      - {series: 'ndserve_requests_total{model="good"}', values: 0+1000x12}
      - {series: 'ndserve_errors_total{model="good", reason="bad_request"}', values: 0+500x12}
      - {series: 'ndserve_errors_total{model="good", reason="deadline"}', values: 0+9x12}
      - {series: 'ndserve_errors_total{model="good", reason="overload"}', values: 0+9x12}
    alert_rule_test:
      - alertname: NdserveFailingRequests
        eval_time: 12m
        exp_alerts:
          - exp_labels: {model: failing, severity: critical}
            exp_annotations:
              summary: 3% of requests to failing fail
              description: They miss their deadline, find the model unavailable, or meet a fault.
      - alertname: NdserveOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {model: busy, severity: warning}
            exp_annotations:
              summary: 2% of requests to busy are refused
              description: Its queue is full. Add replicas, workers or cores.

  - name: one request in ten waits long, or one in fifty
    interval: 1m
    input_series:
      - {series: 'ndserve_queue_seconds_bucket{model="slow", le="1.0"}', values: 0+90x15}
      - {series: 'ndserve_queue_seconds_bucket{model="slow", le="5.0"}', values: 0+100x15}
      - {series: 'ndserve_queue_seconds_bucket{model="slow", le="+Inf"}', values: 0+100x15}
      - {series: 'ndserve_queue_seconds_bucket{model="good", le="1.0"}', values: 0+98x15}
      - {series: 'ndserve_queue_seconds_bucket{model="good", le="5.0"}', values: 0+100x15}
      - {series: 'ndserve_queue_seconds_bucket{model="good", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - alertname: NdserveSlowQueue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {model: slow, severity: warning}
            exp_annotations:
              summary: One request in twenty to slow waits over a second to run
              description: The server is near its capacity.

  - name: workers that keep dying, and one death after old ones
    interval: 1m
    input_series:
      - {series: 'ndserve_worker_restarts_total{instance="a"}', values: 0x9 1 1 2 2 3 3}
      - {series: 'ndserve_worker_restarts_total{instance="b"}', values: 7x9 8x5}
    alert_rule_test:
      - alertname: NdserveWorkersDying
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Workers keep dying on a
              description: Compare its memory with the container's limit.
