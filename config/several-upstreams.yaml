# Several backends behind one address. Start it with:
#   OPENAI_API_KEY=... thinkgate serve --config config/several-upstreams.yaml
# A request goes to the first upstream whose `models` match its model. Names and globs both work.
# An upstream can set any of the options that thinkgate.yaml lists "for every upstream".

default_budget: 4096  # shared by the upstreams that set none

upstreams:
  - name: gpu  # in logs and metrics; the default is the host and port
    url: http://127.0.0.1:8000
    models: ["Qwen/*", deepseek-r1]
    max_budget: 32768
    effort_budgets: {low: 1024, medium: 4096, high: 16384}

  - name: openai
    url: https://api.openai.com/v1
    models: ["gpt-*"]
    key_env: OPENAI_API_KEY  # or `key`, with the key itself
    responses: relay

  - name: laptop  # with no `models`, it takes all the rest
    url: http://127.0.0.1:11434
    answer_reserve: 512
