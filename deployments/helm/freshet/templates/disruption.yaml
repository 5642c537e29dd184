apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "freshet.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "freshet.selector" . }}
