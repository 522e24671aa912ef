{{- $host := printf "%s-$(RINGMILL_NODE_ID).%s" .Release.Name (include "ringmill.domain" .) }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-nodes
  replicas: {{ .Values.replicas }}
  # No pod is ready before all the seeds run.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels: {{- include "ringmill.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ringmill.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      priorityClassName: {{ .Values.priorityClassName | quote }}
      automountServiceAccountToken: false
      # Their variables could be taken for settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.antiAffinity }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "ringmill.labels" . | nindent 18 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {{ toJson .Values.seccompProfile }}
      containers:
        - name: ringmill
          image: {{ required "set image to the one that you built from docs/deploy/Dockerfile" .Values.image | quote }}
          args:
            - serve
            - --data-dir=/var/lib/ringmill/data
            - --listen=0.0.0.0:9092
            - --advertise={{ $host }}:9092
            - --http=0.0.0.0:8082
            - --set=http.allowed.hosts={{ .Release.Name }}.{{ .Release.Namespace }}.svc,{{ .Release.Name }}.{{ .Release.Namespace }}
            - --cluster-listen=0.0.0.0:9093
            - --set=cluster.advertise={{ $host }}:9093
            - --set=cluster.secret.file=/etc/ringmill/auth/cluster-secret
            - --seeds={{ include "ringmill.seeds" . }}
            {{- if .Values.auth.enabled }}
            - --auth=sasl
            - --admin-user=admin
            - --admin-password-file=/etc/ringmill/auth/admin-password
            {{- else }}
            - --auth=none
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/ringmill/tls/tls.crt
            - --tls-key=/etc/ringmill/tls/tls.key
            - --set=tls.cluster.ca=/etc/ringmill/tls/ca.crt
            {{- end }}
            {{- with .Values.external }}{{ if .host }}
            - --set=listeners=EXTERNAL://0.0.0.0:9094
            - --set=advertised.listeners=EXTERNAL://{{ replace "{id}" "$(RINGMILL_NODE_ID)" .host }}:{{ .port }}
            {{- end }}{{ end }}
            {{- range $key, $value := .Values.settings }}
            - {{ printf "--set=%s=%s" $key (ternary (toString $value) (toJson $value) (kindIs "string" $value)) | quote }}
            {{- end }}
          env:
            - name: RINGMILL_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: cluster, containerPort: 9093}
            - {name: external, containerPort: 9094}
            - {name: http, containerPort: 8082}
          livenessProbe:
            httpGet: {path: /health/live, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 12
          # So a rolling update and the disruption budget wait until a node has caught up.
          readinessProbe:
            httpGet: {path: /health/replicated, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/ringmill}
            - {name: auth, mountPath: /etc/ringmill/auth, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/ringmill/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: auth
          secret: {secretName: {{ .Values.auth.existingSecret | default .Release.Name | quote }}}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
