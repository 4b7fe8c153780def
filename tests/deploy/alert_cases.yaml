# For `promtool test rules`. Series have one sample a minute, and 0+60x60 grows by 60 a minute for an hour.
rule_files: [../../deploy/monitoring/alerts.yaml]

tests:
  - name: an upstream that stays down fires with no traffic, for the instance that cannot reach it
    interval: 1m
    input_series:
      - {series: 'thinkgate_upstream_up{upstream="a",instance="one"}', values: 0+0x60}
      - {series: 'thinkgate_upstream_up{upstream="a",instance="two"}', values: 1+0x60}
      - {series: 'thinkgate_upstream_up{upstream="b",instance="one"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: ThinkgateUpstreamIsDown, eval_time: 1m, exp_alerts: []}
      - alertname: ThinkgateUpstreamIsDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a, instance: one}
            exp_annotations: {summary: The upstream a does not answer one.}

  - name: failed replies fire for their own upstream once they have lasted, even among many refusals
    interval: 1m
    input_series:
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a"}', values: 0+94x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="invalid_prompt"}', values: 0+900x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="server_error"}', values: 0+6x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="b"}', values: 0+9600x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="b",error_type="server_error"}', values: 0+400x60}
    alert_rule_test:
      - {alertname: ThinkgateRepliesFail, eval_time: 4m, exp_alerts: []}
      - alertname: ThinkgateRepliesFail
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a}
            exp_annotations: {summary: Over 5% of replies from a fail. The log lines have the cause.}

  - name: a refused key fires for its own upstream, once it has lasted
    interval: 1m
    input_series:
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="invalid_prompt"}', values: 0+6x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="b"}', values: 0+600x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="b",error_type="invalid_prompt"}', values: 0+400x60}
    alert_rule_test:
      - {alertname: ThinkgateUpstreamRefusesKey, eval_time: 4m, exp_alerts: []}
      - alertname: ThinkgateUpstreamRefusesKey
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a}
            exp_annotations: {summary: Most replies from a fail with a 4xx. Check thinkgate's key for it.}

  - name: lasting 503s fire
    interval: 1m
    input_series:
      - {series: 'thinkgate_http_requests_total{route="chat",code="503"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: ThinkgateRefusesRequests, eval_time: 9m, exp_alerts: []}
      - alertname: ThinkgateRefusesRequests
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Clients get 503. thinkgate is full, or a backend or the store is unavailable.

  - name: overruns fire for their own upstream, once they have lasted
    interval: 1m
    input_series:
      - {series: 'thinkgate_budgets_total{upstream="a",outcome="within"}', values: 0+94x60}
      - {series: 'thinkgate_budgets_total{upstream="a",outcome="overrun"}', values: 0+6x60}
      - {series: 'thinkgate_budgets_total{upstream="b",outcome="cut"}', values: 0+9600x60}
      - {series: 'thinkgate_budgets_total{upstream="b",outcome="overrun"}', values: 0+400x60}
    alert_rule_test:
      - {alertname: ThinkgateBudgetsOverrun, eval_time: 14m, exp_alerts: []}
      - alertname: ThinkgateBudgetsOverrun
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations: {summary: Over 5% of budgets on a are overrun. Run thinkgate check on it.}

  - name: replies with no answer fire for their own upstream, even among many clients that leave
    interval: 1m
    input_series:
      - {series: 'thinkgate_endings_total{upstream="a",status="completed"}', values: 0+100x60}
      - {series: 'thinkgate_endings_total{upstream="a",status="cancelled"}', values: 0+900x60}
      - {series: 'thinkgate_unanswered_total{upstream="a"}', values: 0+6x60}
      - {series: 'thinkgate_endings_total{upstream="b",status="completed"}', values: 0+5000x60}
      - {series: 'thinkgate_endings_total{upstream="b",status="incomplete"}', values: 0+5000x60}
      - {series: 'thinkgate_unanswered_total{upstream="b"}', values: 0+400x60}
    alert_rule_test:
      - {alertname: ThinkgateRepliesHaveNoAnswer, eval_time: 14m, exp_alerts: []}
      - alertname: ThinkgateRepliesHaveNoAnswer
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations: {summary: Over 5% of replies from a reason and never answer. Try ensure_answer.}

  - name: a store that keeps failing fires
    interval: 1m
    input_series:
      - {series: thinkgate_store_failures_total, values: 0+1x60}
    alert_rule_test:
      - {alertname: ThinkgateCannotStore, eval_time: 4m, exp_alerts: []}
      - alertname: ThinkgateCannotStore
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Responses are not being stored, so previous_response_id will fail for them.

  - name: a failed reload fires for half an hour, whether or not it is the first
    interval: 1m
    input_series:
      - {series: 'thinkgate_reloads_total{instance="a",result="failed"}', values: 0+0x39 1+0x60}
      - {series: 'thinkgate_reloads_total{instance="b",result="failed"}', values: 1+0x39 2+0x60}
      - {series: 'thinkgate_reloads_total{instance="c",result="failed"}', values: 0+0x100}
      - {series: 'thinkgate_reloads_total{instance="c",result="ok"}', values: 0+1x100}
    alert_rule_test:
      - {alertname: ThinkgateCannotReload, eval_time: 38m, exp_alerts: []}
      - alertname: ThinkgateCannotReload
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, result: failed}
            exp_annotations: {summary: "A reload failed on a, which keeps its old settings. The log has the cause."}
          - exp_labels: {severity: warning, instance: b, result: failed}
            exp_annotations: {summary: "A reload failed on b, which keeps its old settings. The log has the cause."}
      - {alertname: ThinkgateCannotReload, eval_time: 75m, exp_alerts: []}

  - name: a scrape that keeps failing fires, for thinkgate alone
    interval: 1m
    input_series:
      - {series: 'up{job="thinkgate",instance="a"}', values: 0+0x60}
      - {series: 'up{job="thinkgate",instance="b"}', values: 1+0x60}
      - {series: 'up{job="other",instance="c"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: ThinkgateIsNotScraped, eval_time: 4m, exp_alerts: []}
      - alertname: ThinkgateIsNotScraped
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: thinkgate, instance: a}
            exp_annotations: {summary: "Prometheus cannot read a. It is down, or it refuses the scrape's key."}

  - name: refusals, cuts and clients that leave do not even make an alert pending
    interval: 1m
    input_series:
      - {series: 'thinkgate_http_requests_total{route="chat",code="400"}', values: 0+60x60}
      - {series: 'thinkgate_http_requests_total{route="chat",code="401"}', values: 0+60x60}
      - {series: 'thinkgate_http_requests_total{route="chat",code="404"}', values: 0+60x60}
      - {series: 'thinkgate_http_requests_total{route="chat",code="429"}', values: 0+60x60}
      - {series: 'thinkgate_http_requests_total{route="chat",code="499"}', values: 0+60x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a"}', values: 0+60x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="invalid_prompt"}', values: 0+60x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="context_length_exceeded"}', values: 0+60x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="rate_limit_exceeded"}', values: 0+60x60}
      - {series: 'thinkgate_budgets_total{upstream="a",outcome="cut"}', values: 0+60x60}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[1h])", eval_time: 1h, exp_samples: []}

  - name: one bad minute fires nothing
    interval: 1m
    input_series:
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a"}', values: 0+60x60}
      - {series: 'gen_ai_server_request_duration_seconds_count{upstream="a",error_type="server_error"}', values: 0+0x20 60+0x39}
      - {series: 'thinkgate_http_requests_total{route="chat",code="503"}', values: 0+0x20 60+0x39}
      - {series: thinkgate_store_failures_total, values: 0+0x20 60+0x39}
      - {series: 'up{job="thinkgate",instance="a"}', values: 1+0x20 0 1+0x38}
      - {series: 'thinkgate_upstream_up{upstream="a",instance="a"}', values: 1+0x20 0 1+0x38}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}
