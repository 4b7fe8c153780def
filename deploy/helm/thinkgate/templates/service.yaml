apiVersion: v1
kind: Service
metadata:
  {{- include "thinkgate.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "thinkgate.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
