{{- /* A pod that is catching up is not ready, but it serves. So every Service publishes every pod. */ -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "ringmill.labels" . | nindent 4 }}
  ports:
    - {name: cluster, port: 9093}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- include "ringmill.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 8082}
{{- if .Values.external.host }}
{{- if not (and .Values.auth.enabled .Values.tls.secretName (contains "{id}" .Values.external.host)) }}
{{- fail "external.host needs {id} in it, auth.enabled and tls.secretName" }}
{{- end }}
{{- range until (int .Values.replicas) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ . }}-external
  labels: {{- include "ringmill.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.external.annotations | replace "{id}" (toString .) }}
spec:
  type: LoadBalancer
  # Keeps the client's address, which ACLs and quotas use.
  externalTrafficPolicy: Local
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $.Release.Name }}-{{ . }}
  ports:
    - {name: kafka, port: {{ $.Values.external.port }}, targetPort: external}
{{- end }}
{{- end }}
