{{- if not .Values.auth.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
  annotations:
    # It outlives the release, as the volumes do.
    helm.sh/resource-policy: keep
data:
  {{- range list "admin-password" "cluster-secret" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
