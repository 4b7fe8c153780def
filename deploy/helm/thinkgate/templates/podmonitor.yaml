{{- /* The parentheses allow for `helm upgrade --reuse-values` on a release that has no such value. */}}
{{- if (.Values.podMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name  # names the job thinkgate, which an alert looks for
  selector:
    matchLabels:
      {{- include "thinkgate.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- if .Values.secret.hasMetricsKey }}
      authorization:
        credentials:
          name: {{ required "secret.hasMetricsKey needs secret.name" .Values.secret.name | quote }}
          key: THINKGATE_METRICS_KEY
      {{- end }}
{{- end }}
