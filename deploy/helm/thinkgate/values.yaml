image:
  repository: thinkgate  # build deploy/Dockerfile, and push it to your registry
  tag: ""                # the chart's appVersion
  pullSecrets: []

# thinkgate's own settings, as in config/thinkgate.yaml. `upstream` or `upstreams` is required.
config:
  drain_timeout: 120
  # upstream: http://vllm:8000
  # More than one replica needs a shared store, or `none`. The default, SQLite, lasts as long as the pod.
  # store: redis://redis:6379/0

# If true, running pods reload a changed `config`, and are not replaced. A setting that needs a restart,
# such as `workers`, then waits for `kubectl rollout restart`.
watchConfig: false

# An existing Secret, whose keys become variables: THINKGATE_API_KEY (comma-separated),
# THINKGATE_UPSTREAM_KEY, THINKGATE_STORE, THINKGATE_METRICS_KEY, and any that `config` names in `key_env`.
secret:
  name: ""
  hasStore: false  # true if it holds THINKGATE_STORE, as a Redis URL with a password should be
  hasMetricsKey: false  # true if it holds THINKGATE_METRICS_KEY, which the PodMonitor then sends

# For the Prometheus Operator. With keys on, it needs secret.hasMetricsKey.
podMonitor:
  enabled: false
  labels: {}  # those that your Prometheus selects, such as {release: prometheus}

replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 60
maxUnavailable: 1  # the disruption budget

# A stopping pod serves for this long before it drains, while routes stop sending to it.
preStopSeconds: 10

# Each probe asks /healthz, and waits 5 s for it. Fields set here, such as {failureThreshold: 6}, replace the defaults.
# Readiness does not ask /readyz: a backend's outage would then take every pod out of the Service at once.
startupProbe: {}    # every 2 s, for up to 5 minutes
readinessProbe: {}  # every 5 s; the third failure takes the pod out of the Service
livenessProbe: {}   # every 10 s; the third failure restarts it

# Only these prefixes are routed in, so /metrics, /status and /status.json stay inside the cluster.
paths: [/v1, /tokenize, /detokenize]
# If true, Ollama's own API is routed in too: /api, and exactly /, which its clients ask first.
exposeOllamaApi: false

ingress:
  enabled: false
  className: nginx  # one of `kubectl get ingressclass`, or "" for the cluster's default
  host: ""
  tlsSecret: ""
  # These suit streams on ingress-nginx. Other controllers need their own.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m  # as max_body_bytes
    nginx.ingress.kubernetes.io/proxy-read-timeout: "660"  # above idle_timeout
    nginx.ingress.kubernetes.io/proxy-send-timeout: "660"

# Gateway API, in place of an Ingress.
httpRoute:
  enabled: false
  parentRefs: []  # such as [{name: public}]
  hostnames: []

# thinkgate takes the memory limit as its max_memory, and stays within it. See "Memory" in docs/deployment.md.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}
podAnnotations: {}
extraVolumes: []  # for a ca_file or a tokenizer
extraVolumeMounts: []
