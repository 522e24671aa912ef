{{- define "ringmill.labels" -}}
app.kubernetes.io/name: ringmill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ringmill.domain" -}}
{{ .Release.Name }}-nodes.{{ .Release.Namespace }}.svc
{{- end }}

{{/* A single node has no seeds: with only itself in them, it would wait for a cluster. */}}
{{- define "ringmill.seeds" -}}
{{- $seeds := list }}
{{- range until (min 3 .Values.replicas | int) }}
{{- $seeds = append $seeds (printf "%s-%d.%s:9093" $.Release.Name . (include "ringmill.domain" $)) }}
{{- end }}
{{- if gt (len $seeds) 1 }}{{ join "," $seeds }}{{ end }}
{{- end }}
