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
