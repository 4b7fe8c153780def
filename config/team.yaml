# One server for a team. Each group has a key, its own budgets, and its own line in the metrics.
# Change the upstream and the models to your own, make up two keys, and start it with:
#   SEARCH_KEY=sk-choose-one RESEARCH_KEY=sk-choose-another thinkgate serve --config config/team.yaml
# docs/teams.md explains the limits.

host: 0.0.0.0  # every address, in plain HTTP
upstream: http://127.0.0.1:8000
watch_config: true  # a change to this file takes effect by itself; SIGHUP also reloads it

default_budget: 2048
max_budget: 16384
effort_budgets: standard  # low, medium and high are 1024, 4096 and 16384
break_loops: true
list_efforts: true  # a chat UI's menu gets qwen3:8b@think-low and the like

# While 32 generations are running, a new request thinks for at most 1024 tokens.
busy: {above: 32, budget: 1024}

# affinity_header: X-Session-Id  # if the upstream is a router in front of several replicas

aliases:
  quick: {model: "qwen3:8b", default_budget: 256, max_thinking_seconds: 10}
  careful: {model: "qwen3:32b", default_budget: 8192}

keys:
  search:
    key_env: SEARCH_KEY  # or `key`, with the key itself
    # key_file: /run/secrets/search  # or this: one key on each line, read again on each reload
    max_concurrent: 8  # generations at once; one more gets a 429
    reasoning_quota: {tokens: 2000000, per: day, then: 128}  # past it, the budget is at most 128
    max_budget: 1024
    models: [quick, "qwen3:8b"]  # the only names that it sees and may use
  research:
    key_env: RESEARCH_KEY
    default_budget: 8192
    observe: true  # no budget or maximum holds for this key yet: the log and /status say what they would do

# Set THINKGATE_METRICS_KEY too: it opens only /metrics and /status. Until you do, any group's key opens
# those, and they show every group's usage.
