# For `promtool test rules`. Each alert has an instance that must raise it, and one that must not.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="boldcast-endpoints", instance="down"}', values: 1+0x9 0+0x30}
      - {series: 'up{job="boldcast-endpoints", instance="restarted"}', values: 1+0x28 0 0 1+0x9}
      - {series: 'up{job="boldcast-jobs", instance="ended"}', values: 1+0x9 0+0x30}
      - {series: 'boldcast_serve_requests_total{instance="broken"}', values: 0+100x40}
      - {series: 'boldcast_serve_errors_total{instance="broken", status="500"}', values: 0+2x40}
      - {series: 'boldcast_serve_requests_total{instance="busy"}', values: 0+100x40}
      - {series: 'boldcast_serve_errors_total{instance="busy", status="503"}', values: 0+10x40}
      - {series: 'boldcast_serve_requests_total{instance="well"}', values: 0+100x40}
      - {series: 'boldcast_serve_errors_total{instance="well", status="422"}', values: 0+50x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="slow", le="60.0"}', values: 0+8x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="slow", le="300.0"}', values: 0+10x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="slow", le="+Inf"}', values: 0+10x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="well", le="60.0"}', values: 0+99x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="well", le="300.0"}', values: 0+100x40}
      - {series: 'boldcast_serve_request_seconds_bucket{instance="well", le="+Inf"}', values: 0+100x40}
      - {series: 'boldcast_serve_model_loads_total{instance="cramped"}', values: 0+6x40}
      - {series: 'boldcast_serve_model_loads_total{instance="well"}', values: 0+1x40}
      - {series: 'boldcast_fits_total{instance="failed-and-ended", outcome="failed"}', values: 0+0x9 2 stale}
      - {series: 'boldcast_fits_total{instance="well", outcome="failed"}', values: 0+0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="EndpointsDown", instance="down"}', value: 1}
          - {labels: '{alertname="EndpointsFailing", instance="broken"}', value: 1}
          - {labels: '{alertname="EndpointsUnavailable", instance="busy"}', value: 1}
          - {labels: '{alertname="EndpointsSlow", instance="slow"}', value: 1}
          - {labels: '{alertname="ModelsKeepReloading", instance="cramped"}', value: 1}
          - {labels: '{alertname="FitsFailed", instance="failed-and-ended"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'boldcast_fits_waiting{instance="stuck"}', values: 3+0x130}
      - {series: 'boldcast_fits_total{instance="stuck", outcome="done"}', values: 1+0x130}
      - {series: 'boldcast_training_loss{instance="stuck", model="a"}', values: 1+0x130}
      - {series: 'boldcast_fits_waiting{instance="long-fit"}', values: 1+0x130}
      - {series: 'boldcast_training_loss{instance="long-fit", model="a"}', values: 200-1x130}
      - {series: 'boldcast_fits_waiting{instance="many-ridges"}', values: 200-1x130}
      - {series: 'boldcast_fits_total{instance="many-ridges", outcome="done"}', values: 0+1x130}
      - {series: 'boldcast_fits_waiting{instance="extracting"}', values: 0+0x130}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="FitsStalled", instance="stuck"}', value: 1}
