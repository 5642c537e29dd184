{{- define "freshet.name" -}}
{{ ternary .Release.Name (printf "%s-freshet" .Release.Name) (contains "freshet" .Release.Name) }}
{{- end }}

{{- define "freshet.selector" -}}
{app.kubernetes.io/name: freshet, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "freshet.metadata" -}}
metadata:
  name: {{ include "freshet.name" . }}
  labels: {{ include "freshet.selector" . }}
{{- end }}
