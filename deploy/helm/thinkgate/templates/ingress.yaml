{{- if .Values.ingress.enabled }}
{{- $host := required "set ingress.host" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
  annotations:
    {{- toYaml .Values.ingress.annotations | nindent 4 }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- range include "thinkgate.routes" . | fromYamlArray }}
          - path: {{ quote .path }}
            pathType: {{ .exact | ternary "Exact" "Prefix" }}
            backend:
              service: {name: {{ include "thinkgate.name" $ }}, port: {name: http}}
          {{- end }}
{{- end }}
