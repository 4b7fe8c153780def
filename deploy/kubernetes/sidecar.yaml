# thinkgate and vLLM in one pod, for Kubernetes 1.30 or later. Only thinkgate is reachable.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen
spec:
  replicas: 1  # for more, give --store a Redis URL
  selector:
    matchLabels: {app: qwen}
  template:
    metadata:
      labels: {app: qwen}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 150  # the preStop pause, the drain, then vLLM's own exit
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Kubernetes stops an always-restarting init container last, so vLLM keeps
        # generating until thinkgate has drained.
        - name: vllm
          restartPolicy: Always
          image: vllm/vllm-openai:v0.32.0
          args: [Qwen/Qwen3-8B, --host, 127.0.0.1, --port, "8000", --reasoning-parser, qwen3,
                 --enable-auto-tool-choice, --tool-call-parser, hermes, --enable-prompt-tokens-details]
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            runAsUser: 2000  # the image's own `vllm` user, whose caches are under /home/vllm
            runAsGroup: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: thinkgate
          image: thinkgate:0.1.0  # build deploy/Dockerfile, and push it to your registry
          args: [serve, --host, 0.0.0.0, --upstream, "http://127.0.0.1:8000", --max-budget, "16384",
                 --drain-timeout, "120", --store, "sqlite:////var/lib/thinkgate/responses.db"]
          ports:
            - {name: http, containerPort: 8400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          # Each pod has a backend of its own, so it gets requests only while that answers.
          # A rolling update then keeps the old pod until the new one has loaded its model.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # until the Service has stopped sending new requests
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}  # thinkgate stays within it; see "Memory" in docs/deployment.md
          securityContext:
            runAsUser: 10001  # containerd refuses runAsGroup without it
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/thinkgate}
            - {name: tmp, mountPath: /tmp}  # for --workers above 1
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: qwen
spec:
  selector: {app: qwen}
  ports:
    - {name: http, port: 80, targetPort: http}
