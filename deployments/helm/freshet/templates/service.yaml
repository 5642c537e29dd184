apiVersion: v1
kind: Service
{{ include "freshet.metadata" . }}
spec:
  selector: {{ include "freshet.selector" . }}
  ports:
    - {name: http, port: 8470, targetPort: http}
