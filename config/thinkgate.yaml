# Every setting, at its default. Use it with: thinkgate serve --config config/thinkgate.yaml
# A variable such as THINKGATE_MAX_BUDGET beats this file, and a flag such as --max-budget beats both.
# In a variable, lists are comma-separated; `upstreams`, `keys`, `aliases`, `busy` and `think_tags` are JSON.

# ---- The backend: one of upstream, upstreams and demo ----

upstream: http://127.0.0.1:8000  # with or without /v1
upstream_key: null               # sent to `upstream` in place of the client's Authorization
upstreams: []                    # see several-upstreams.yaml
demo: false                      # a built-in simulated backend

# ---- For every upstream, unless it sets its own ----

dialect: auto         # or a name from docs/backends.md, such as vllm, llamacpp, ollama or generic
ca_file: null         # CA certificates to trust for an HTTPS backend, in place of the system's
tokenizer: null       # a tokenizer.json or a Hugging Face name; needs the `tokenizer` extra
budget_field: null    # where the backend reads a budget, such as extra.thinking_budget, in place of the dialect's
history_field: null   # where it reads the reasoning of earlier turns, likewise
responses: auto       # `relay` uses the backend's own /v1/responses; `auto` does so for OpenAI, and else translates
messages: auto        # the same for /v1/messages; `auto` relays only to a backend that is no self-hosted engine,
                      # and only if thinkgate has no budget or rule for the request
context_window: null  # in tokens, for Codex's catalogue, where the backend does not say
busy: null            # such as {above: 32, budget: 1024}: with that many generations running, lower the budget
affinity_header: null # the header that a router hashes on, such as X-Session-Id; all calls of a reply share it

# ---- Budgets. An upstream, a key and an alias can each set these too ----

# When to cut: see docs/budgets.md, and docs/sure.md for stop_when_sure.
default_budget: null  # for a request that names none: tokens, off, unlimited, auto or an effort
effort_budgets: {}    # by reasoning effort, such as {low: 1024, high: 16384}, or `standard`
max_budget: null      # a larger budget is a 400; a request with none, or -1, gets this one
clamp_budget: false   # lower a larger budget to max_budget instead
answer_reserve: null  # tokens of the cap to keep for the answer; 0 for none. With null, a quarter is kept,
                      # unless the request gave its budget as a number, or has none
ensure_answer: false  # keep that room on every request with a cap, and ask again if the model stops mid-thought
stop_when_sure: false # cut once the model is sure of its answer: true, or a confidence in place of 0.98
sure_interval: 256    # the least reasoning between two peeks, in tokens
sure_cue: "\n**Final Answer**\n\\boxed"  # a peek puts this after the thought, to ask for the answer
break_loops: false    # cut reasoning that repeats itself, or has stopped saying anything new
max_thinking_seconds: null  # cut reasoning that goes on for longer
observe: false        # apply none of the above, and report what they would have cut; see docs/rollout.md

# How to cut: see docs/cuts.md.
enforce: true         # false only forwards the budget, and reports an overrun
slack_tokens: 8       # a backend with a budget of its own may run over by this many tokens,
slack_ratio: 0.1      # or by this share of the budget if that is more, before it is cut
closing_line: "\n\nI am out of thinking time, so I will answer now."
cut_notice: null      # a line added to the reasoning that the client sees, after a cut
cut_by: backend       # `thinkgate` withholds the budget from a backend whose own cut confuses the model
continuation: auto    # the form of the call after a cut: field, inline or quoted; `none` never cuts
strict_budget: false  # end a reply that cannot be cut, and refuse requests and routes that escape the budget

# How to find the reasoning: see docs/chat.md.
think_opens_in_prompt: false  # the template writes <think>, so the reply has only </think>
think_tags: null      # a pair of think tags that thinkgate does not know, such as ["<mull>", "</mull>"]

# ---- Clients ----

host: 127.0.0.1
port: 8400
workers: 1             # processes that share the port
api_key: []            # keys that clients must present; with none here or in `keys`, anyone may call
keys: {}               # keys with names, their own budgets, models and quotas; see team.yaml
metrics_key: null      # a key that opens only the metrics and the status; named keys then do not open those
aliases: {}            # other names for models, with their own budgets; see team.yaml
list_efforts: false    # also list each model with @think-off, -low, -medium and -high
watch_config: false    # reload when this file or a key_file changes, as SIGHUP does
cors_origins: []       # the web pages that may call, such as [https://app.example], or ["*"]
# Passed on untouched, with no budget; others are 404. An entry such as "!/v1/load_lora_adapter" excludes a route.
relay_routes: ["/v1/*", /tokenize, /detokenize]
terminal_event: false  # end every chat stream with response.completed, .incomplete or .failed
websocket: true        # serve Responses over WebSocket too; false answers an upgrade with 426
base_instructions: null  # the system prompt that the catalogue gives Codex, in place of thinkgate's own

# ---- Time, in seconds. There is no limit on a request's total time ----

heartbeat: 15        # silence on a stream after which the client gets a sign of life
idle_timeout: 600    # silence from the backend after which the request fails
connect_timeout: 10  # for a new connection to the backend
restart_grace: 1     # how long a request keeps trying to connect to a backend that has just gone down
header_timeout: 60   # a connection that has not sent a whole request head by then is closed
client_timeout: 600  # a client that sends or reads nothing for this long, mid-request, is dropped
drain_timeout: 120   # how long SIGTERM waits for running requests

# ---- Size ----

max_memory: null  # for all workers together, such as 256MiB; the default is the container's limit
# These three follow from max_memory, up to the values shown. Setting one overrides that.
# max_body_bytes: 67108864   # a request after decoding, a reply that has to be held, or a stored chain
# max_held_bytes: 536870912  # all the requests and replies that one worker holds at once
# max_requests: 4096         # at once, in each worker
max_event_bytes: 16777216  # one event of a backend's stream
max_nesting: 200           # levels of JSON in a request
batch_concurrency: 16      # conversations of one batch at once

# ---- Stored responses ----

# The default is thinkgate/responses.db under $XDG_STATE_HOME, or under ~/.local/state.
# store: none  # or sqlite:///relative.db, sqlite:////absolute.db, redis://host:6379/0, rediss://host
store_max_days: 30
store_max_bytes: 1073741824

# ---- Logs ----

log_level: info   # or debug, warning, error
log_format: auto  # console on a terminal, json otherwise
