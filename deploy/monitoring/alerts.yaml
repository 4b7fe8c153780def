groups:
  - name: thinkgate
    rules:
      # This needs no traffic. Each instance is judged alone, since one that is cut off stays in service.
      - alert: ThinkgateUpstreamIsDown
        expr: thinkgate_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The upstream {{ $labels.upstream }} does not answer {{ $labels.instance }}.

      # A 4xx refusal has an error_type of its own. It neither counts as a failure nor hides real ones.
      - alert: ThinkgateRepliesFail
        expr: |
          sum by (upstream) (rate(gen_ai_server_request_duration_seconds_count{error_type="server_error"}[5m]))
            / sum by (upstream) (rate(gen_ai_server_request_duration_seconds_count{error_type=~"|server_error"}[5m]))
            > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of replies from {{ $labels.upstream }} fail. The log lines have the cause.

      # A request that is refused as the client's fault is not in this histogram at all. What has this
      # error_type is a refusal of thinkgate's own key or, now and then, a 4xx partway through a reply or batch.
      - alert: ThinkgateUpstreamRefusesKey
        expr: |
          sum by (upstream) (rate(gen_ai_server_request_duration_seconds_count{error_type="invalid_prompt"}[5m]))
            / sum by (upstream) (rate(gen_ai_server_request_duration_seconds_count[5m])) > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most replies from {{ $labels.upstream }} fail with a 4xx. Check thinkgate's key for it.

      - alert: ThinkgateRefusesRequests
        expr: sum(rate(thinkgate_http_requests_total{code="503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients get 503. thinkgate is full, or a backend or the store is unavailable.

      - alert: ThinkgateBudgetsOverrun
        expr: |
          sum by (upstream) (rate(thinkgate_budgets_total{outcome="overrun"}[15m]))
            / sum by (upstream) (rate(thinkgate_budgets_total[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of budgets on {{ $labels.upstream }} are overrun. Run thinkgate check on it.

      - alert: ThinkgateRepliesHaveNoAnswer
        expr: |
          sum by (upstream) (rate(thinkgate_unanswered_total[15m]))
            / sum by (upstream) (rate(thinkgate_endings_total{status=~"completed|incomplete"}[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of replies from {{ $labels.upstream }} reason and never answer. Try ensure_answer.

      - alert: ThinkgateCannotStore
        expr: sum(rate(thinkgate_store_failures_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Responses are not being stored, so previous_response_id will fail for them.

      - alert: ThinkgateCannotReload
        expr: increase(thinkgate_reloads_total{result="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload failed on {{ $labels.instance }}, which keeps its old settings. The log has the cause.

      # Without a scrape, every alert above stays quiet whatever happens.
      - alert: ThinkgateIsNotScraped
        expr: up{job="thinkgate"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot read {{ $labels.instance }}. It is down, or it refuses the scrape's key.
