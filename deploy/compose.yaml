# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec ollama ollama pull qwen3:0.6b
services:
  ollama:
    image: ollama/ollama:0.24.0
    environment:
      OLLAMA_MODELS: /models
      # The prompt, the reasoning (--max-budget) and the answer must fit in this together. Past it, Ollama
      # silently drops the oldest messages, and after a cut that can be the question. Its default can be 4096.
      OLLAMA_CONTEXT_LENGTH: "16384"
    restart: unless-stopped
    volumes: [models:/models]

  thinkgate:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, --upstream, "http://ollama:11434", --max-budget, "8192",
              --store, "sqlite:////var/lib/thinkgate/responses.db"]
    ports: ["127.0.0.1:8400:8400"]
    depends_on: [ollama]  # so that it stops first, and drains while the model still runs
    stop_grace_period: 130s  # longer than --drain-timeout
    restart: unless-stopped
    mem_limit: 1g  # thinkgate stays within it; see "Memory" in docs/deployment.md
    healthcheck:  # the image has no curl
      test: [CMD, python, -c, "import http.client as http; c = http.HTTPConnection('127.0.0.1', 8400);
             c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
      interval: 10s
      timeout: 5s
      start_period: 1m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    volumes: [responses:/var/lib/thinkgate]

volumes:
  models:
  responses:
