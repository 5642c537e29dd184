{{- $config := required "give the config file: --set-file config=freshet.yaml" .Values.config }}
{{- if regexMatch "(?m)^http *:" $config }}
{{- fail "remove `http` from the config: the chart sets it, to match the probes" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "freshet.metadata" . }}
data:
  freshet.yaml: |
    {{- trim $config | nindent 4 }}
    http:
      listen: ":8470"
      token: ${FRESHET_TOKEN}
