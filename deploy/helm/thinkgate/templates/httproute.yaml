{{- if .Values.httpRoute.enabled }}
{{- if not .Values.httpRoute.parentRefs }}
{{- fail "set httpRoute.parentRefs to the Gateway" }}
{{- end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: {{ toJson .Values.httpRoute.hostnames }}
  rules:
    - matches:
        {{- range include "thinkgate.routes" . | fromYamlArray }}
        - path: {type: {{ .exact | ternary "Exact" "PathPrefix" }}, value: {{ quote .path }}}
        {{- end }}
      # No total limit: a gateway's default would cut long streams, and thinkgate ends silent ones.
      timeouts: {request: 0s}
      backendRefs:
        - {name: {{ include "thinkgate.name" . }}, port: 80}
{{- end }}
