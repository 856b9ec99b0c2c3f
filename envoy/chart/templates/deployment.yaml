apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "signalbox.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "signalbox.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      # No checksum of the config: the sidecar follows the ConfigMap, so an edit needs no restart.
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      automountServiceAccountToken: false
      # A Service named signalbox would otherwise set variables that start with SIGNALBOX_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 5 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "signalbox.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: signalbox
          {{- with .Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          {{- end }}
          args:
            - serve
            - {{ printf "--config=/etc/signalbox/%s" (.Values.rendered.config | default "signalbox.yaml") | quote }}
            - --listen=0.0.0.0:8081
            - --drain-delay={{ int .Values.drain.delaySeconds }}
            - --drain-timeout={{ int .Values.drain.timeoutSeconds }}
          ports:
            - {name: http, containerPort: 8081}
          envFrom:
            - secretRef: {name: {{ .Values.secretName | quote }}}
          env:
            - {name: SIGNALBOX_CACHE, value: /var/lib/signalbox/cache}
            - {name: SIGNALBOX_STATE_DIR, value: /var/lib/signalbox/state}
            {{- if .Values.decisionLog }}
            - {name: SIGNALBOX_DECISION_LOG, value: "-"}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name | quote }}, value: {{ $value | quote }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 | max 1 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: project, mountPath: /etc/signalbox, readOnly: true}
            - {name: data, mountPath: /var/lib/signalbox}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: project
          {{- if .Values.project.volume }}
          {{- toYaml .Values.project.volume | nindent 10 }}
          {{- else }}
          configMap:
            name: {{ .Release.Name | quote }}
            # 0555, since a tool can be a script.
            defaultMode: 365
            items:
              {{- range $path, $_ := .Values.rendered.files }}
              - {key: {{ include "signalbox.key" $path }}, path: {{ $path | quote }}}
              {{- end }}
          {{- end }}
        - name: data
          {{- .Values.data.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - {name: tmp, emptyDir: {}}
