# One server for a team. Each group has a key, its own budgets, and its own line in the metrics.
# Start it with: thinkgate serve --config config/team.yaml

host: 0.0.0.0
upstream: http://127.0.0.1:8000
watch_config: true  # a change to this file takes effect by itself; SIGHUP also reloads it

default_budget: 2048
max_budget: 16384
effort_budgets: standard  # low, medium and high are 1024, 4096 and 16384
break_loops: true
list_efforts: true  # a chat UI's menu gets qwen3:8b@think-low and the like

aliases:
  quick: {model: "qwen3:8b", default_budget: 256, max_thinking_seconds: 10}
  careful: {model: "qwen3:32b", default_budget: 8192}

keys:
  search:
    key_env: SEARCH_KEY  # or `key`, with the key itself
    max_budget: 1024
    models: [quick, "qwen3:8b"]
  research:
    key_env: RESEARCH_KEY
    default_budget: 8192

# Set THINKGATE_METRICS_KEY too, so that Prometheus has a key that opens only /metrics.
