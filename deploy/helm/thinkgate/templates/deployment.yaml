apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "thinkgate.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "thinkgate.labels" . | nindent 8 }}
      annotations:
        {{- if not .Values.watchConfig }}
        checksum/config: {{ toYaml .Values.config | sha256sum }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A Service named thinkgate would otherwise set THINKGATE_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds (ceil .Values.config.drain_timeout) 10 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001  # containerd refuses runAsGroup without it
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: thinkgate
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [serve, --config, /etc/thinkgate/config.yaml, --host, 0.0.0.0, --port, "8400"]
          {{- with .Values.secret.name }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8400}
          startupProbe: {{ include "thinkgate.probe" (list .Values.startupProbe 2 150) }}
          readinessProbe: {{ include "thinkgate.probe" (list .Values.readinessProbe 5 3) }}
          livenessProbe: {{ include "thinkgate.probe" (list .Values.livenessProbe 10 3) }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.preStopSeconds }}}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # This is a folder, since a file mounted by subPath is never updated.
            - {name: config, mountPath: /etc/thinkgate, readOnly: true}
            - {name: state, mountPath: /var/lib/thinkgate}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "thinkgate.name" . }}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
