{{- define "thinkgate.name" -}}
{{- (contains "thinkgate" .Release.Name) | ternary .Release.Name (printf "%s-thinkgate" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "thinkgate.labels" -}}
app.kubernetes.io/name: thinkgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "thinkgate.metadata" -}}
name: {{ include "thinkgate.name" . }}
labels:
  {{- include "thinkgate.labels" . | nindent 2 }}
{{- end -}}

{{- /*
A probe, from (list FIELDS PERIOD FAILURES), where FIELDS are laid over the defaults.
The defaults are here because `helm upgrade --reuse-values` does not see new ones in values.yaml.
*/}}
{{- define "thinkgate.probe" -}}
{{- $fields := index . 0 | default dict }}
{{- $probe := dict "periodSeconds" (index . 1) "failureThreshold" (index . 2) "timeoutSeconds" 5 }}
{{- if not (pick $fields "exec" "tcpSocket") }}
{{- $_ := set $probe "httpGet" (dict "path" "/healthz" "port" "http") }}
{{- end }}
{{- mergeOverwrite $probe $fields | toJson }}
{{- end -}}

{{- /* What the Ingress and the HTTPRoute let in. */}}
{{- define "thinkgate.routes" -}}
{{- range .Values.paths }}
- {path: {{ quote . }}, exact: false}
{{- end }}
{{- if .Values.exposeOllamaApi }}
- {path: /api, exact: false}
- {path: /, exact: true}
{{- end }}
{{- end -}}
