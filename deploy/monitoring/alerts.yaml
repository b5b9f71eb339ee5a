# No rule names a job, so these work under any scrape configuration.
#
# A counter with labels first appears at 1, which increase() does not see as a rise. Where one
# event matters, `X unless X offset 15m` catches that first one.
groups:
  - name: effort-sidecar
    rules:
      - alert: SidecarDown
        expr: up == 0 and last_over_time(sidecar_open_requests[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sidecar at {{ $labels.instance }} does not answer scrapes.
          description: Read its log. Exit code 2 is a mistake in its settings.

      - alert: SidecarEngineFailing
        expr: |
          sum by (job, instance) (rate(sidecar_upstream_errors_total[5m]))
            / sum by (job, instance) (rate(sidecar_replies_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The engine behind {{ $labels.instance }} fails or cuts over 5% of exchanges.
          description: Read the engine's log. It may be down, or still loading its weights.

      - alert: SidecarRefusingRequests
        expr: sum by (job, instance) (rate(sidecar_replies_total{status="503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Callers of {{ $labels.instance }} keep getting 503.
          description: >-
            The log's `outcome` says whether max_buffered is full, a model's levels are still being
            learned, or the engine refuses them.

      - alert: SidecarUnknownModel
        expr: sum by (job) (rate(sidecar_unknown_model_requests_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests in {{ $labels.job }} name a model whose levels are not known.
          description: Run `sidecar doctor` against the engine.

      - alert: SidecarCeilingNotHeld
        expr: |
          sum by (job, model, caller) (
            increase(sidecar_requests_total{reason="cannot-cap", result!="failed"}[15m]) > 0
            or (sidecar_requests_total{reason="cannot-cap", result!="failed"}
              unless sidecar_requests_total{reason="cannot-cap", result!="failed"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Nothing holds max_effort on {{ $labels.model }} for caller {{ $labels.caller }}.
          description: It has no tier that low, and the engine enforces no budget on this route.

      - alert: SidecarEffortUnconfirmed
        expr: sum by (job, model) (rate(sidecar_requests_total{reason="unconfirmed"}[10m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Nothing has shown that the engine honours the effort sent to {{ $labels.model }}.
          description: Run `sidecar doctor` against the engine.

      - alert: SidecarBudgetOverrun
        expr: |
          sum by (job, model) (
            increase(sidecar_budget_overruns_total[15m]) > 0
            or (sidecar_budget_overruns_total unless sidecar_budget_overruns_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A thought of {{ $labels.model }} was longer than its budget.
          description: Check that the engine was started so that it enforces budgets.

      - alert: SidecarRepliesUnanswered
        expr: |
          sum by (job, model) (rate(sidecar_unanswered_replies_total[15m]))
            / sum by (job, model) (rate(sidecar_reply_seconds_count[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the replies of {{ $labels.model }} hit their limit mid-thought.
          description: Raise the callers' output limits, lower the effort, or set bound_thinking.

      - alert: SidecarReloadFailed
        expr: |
          sum by (job, instance) (
            increase(sidecar_reloads_total{result="failed"}[15m]) > 0
            or (sidecar_reloads_total{result="failed"}
              unless sidecar_reloads_total{result="failed"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: The sidecar at {{ $labels.instance }} refused new settings and kept the old.
          description: Its log names the mistake. A restart with that file would fail.

      - alert: SidecarLogLinesDropped
        expr: sum by (job, instance) (increase(sidecar_log_lines_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The sidecar at {{ $labels.instance }} lost log lines.
          description: Whatever reads its standard error is blocked or too slow.
