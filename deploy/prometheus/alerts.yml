groups:
  - name: boldcast-endpoints
    rules:
      - alert: EndpointsDown
        expr: up{job="boldcast-endpoints"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses Prometheus's token."

      - alert: EndpointsFailing
        expr: |
          sum by (instance) (rate(boldcast_serve_errors_total{status=~"5..", status!="503"}[5m]))
            / sum by (instance) (rate(boldcast_serve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails on {{ $value | humanizePercentage }} of requests. Its log has the cause."

      - alert: EndpointsUnavailable
        expr: |
          sum by (instance) (rate(boldcast_serve_errors_total{status="503"}[5m]))
            / sum by (instance) (rate(boldcast_serve_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away {{ $value | humanizePercentage }} of requests. Check the registry, or add replicas."

      - alert: EndpointsSlow
        expr: |
          histogram_quantile(0.95, sum by (instance, le) (rate(boldcast_serve_request_seconds_bucket[10m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One request in twenty to {{ $labels.instance }} takes over a minute. Add extractors."

      - alert: ModelsKeepReloading
        expr: sum by (instance) (rate(boldcast_serve_model_loads_total[10m])) * 60 > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loads over five models a minute. Raise max_models or max_models_mb."

  # A job that cannot be scraped has usually just ended, so that raises no alert.
  - name: boldcast-jobs
    rules:
      - alert: FitsFailed
        expr: max_over_time(boldcast_fits_total{outcome="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} fits failed in the job at {{ $labels.instance }}. Its output names them."

      - alert: FitsStalled
        expr: |
          boldcast_fits_waiting > 0
            unless on (instance) changes(boldcast_fits_total[1h]) > 0
            unless on (instance) changes(boldcast_training_loss[1h]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The job at {{ $labels.instance }} has finished no fit and no epoch for over an hour."
