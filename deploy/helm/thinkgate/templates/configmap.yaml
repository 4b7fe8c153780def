{{- if not (or .Values.config.upstream .Values.config.upstreams .Values.config.demo) }}
{{- fail "set config.upstream to the model server's URL" }}
{{- end }}
{{- $shared := or .Values.secret.hasStore (regexMatch "^(rediss?://|none$)" (.Values.config.store | default "")) }}
{{- if and (or .Values.autoscaling.enabled (gt (int .Values.replicas) 1)) (not $shared) }}
{{- fail "more than one replica needs Redis: set config.store to redis://... or none, or secret.hasStore" }}
{{- end }}
{{- $config := merge (deepCopy .Values.config) (dict "store" "sqlite:////var/lib/thinkgate/responses.db") }}
{{- if .Values.watchConfig }}
{{- $_ := set $config "watch_config" true }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
