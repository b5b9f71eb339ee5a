# For `promtool test rules`. Each check lists all that fires, so it also shows the rest quiet.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: a sidecar is down, and so are targets that are no sidecar
    interval: 1m
    input_series:
      - series: up{instance="a"}
        values: 1x9 0x60
      - series: sidecar_open_requests{instance="a"}
        values: 0x9 stale
      - series: up{instance="a", component="engine"}
        values: 0x70
      - series: up{instance="b"}
        values: 0x70
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="SidecarDown", instance="a"}', value: 1}

  - name: one engine fails 10% of exchanges, another 1%
    interval: 1m
    input_series:
      - series: sidecar_upstream_errors_total{instance="a", kind="cut"}
        values: 0+10x30
      - series: sidecar_replies_total{instance="a", status="200"}
        values: 0+100x30
      - series: sidecar_upstream_errors_total{instance="b", kind="cut"}
        values: 0+1x30
      - series: sidecar_replies_total{instance="b", status="200"}
        values: 0+100x30
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SidecarEngineFailing", instance="a"}', value: 1}

  - name: lasting refusals, and one burst
    interval: 1m
    input_series:
      - series: sidecar_replies_total{instance="a", status="503"}
        values: 0+1x30
      - series: sidecar_replies_total{instance="b", status="503"}
        values: 0 50x30
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="SidecarRefusingRequests", instance="a"}', value: 1}

  - name: an unknown model, and unconfirmed effort
    interval: 1m
    input_series:
      - series: sidecar_unknown_model_requests_total{job="j"}
        values: 0+1x40
      - series: sidecar_requests_total{model="m", reason="unconfirmed"}
        values: 1+1x40
      - series: sidecar_requests_total{model="n", reason="exact"}
        values: 1+1x40
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="SidecarUnknownModel", job="j"}', value: 1}
          - {labels: '{alertname="SidecarEffortUnconfirmed", model="m"}', value: 1}

  - name: the very first event counts, clears, and so does the second
    interval: 1m
    input_series:
      - series: sidecar_requests_total{model="m", reason="cannot-cap", caller="interns"}
        values: _x5 1x30 2x30
      - series: sidecar_requests_total{model="unknown", reason="cannot-cap", result="failed"}
        values: _x5 1x30 2x30
      - series: sidecar_budget_overruns_total{model="m"}
        values: _x5 1x30 2x30
      - series: sidecar_reloads_total{instance="a", result="failed"}
        values: _x5 1x30 2x30
      - series: sidecar_reloads_total{instance="b", result="ok"}
        values: _x5 1x30 2x30
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="SidecarCeilingNotHeld", model="m", caller="interns"}', value: 1}
          - {labels: '{alertname="SidecarBudgetOverrun", model="m"}', value: 1}
          - {labels: '{alertname="SidecarReloadFailed", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SidecarCeilingNotHeld", model="m", caller="interns"}', value: 1}
          - {labels: '{alertname="SidecarBudgetOverrun", model="m"}', value: 1}
          - {labels: '{alertname="SidecarReloadFailed", instance="a"}', value: 1}

  - name: 10% of one model's replies are unanswered, and 1% of another's
    interval: 1m
    input_series:
      - series: sidecar_unanswered_replies_total{model="m"}
        values: 0+10x30
      - series: sidecar_reply_seconds_count{model="m"}
        values: 0+100x30
      # Requests that generate nothing, or fail, do not water the share down.
      - series: sidecar_requests_total{model="m", route="count_tokens"}
        values: 0+900x30
      - series: sidecar_unanswered_replies_total{model="n"}
        values: 0+1x30
      - series: sidecar_reply_seconds_count{model="n"}
        values: 0+100x30
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SidecarRepliesUnanswered", model="m"}', value: 1}

  - name: log lines are lost once
    interval: 1m
    input_series:
      - series: sidecar_log_lines_dropped_total{instance="a"}
        values: 0x5 40x30
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SidecarLogLinesDropped", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples: []
