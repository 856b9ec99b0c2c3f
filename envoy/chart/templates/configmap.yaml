{{- if .Values.rendered.files }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
binaryData:
  {{- range $path, $content := .Values.rendered.files }}
  {{ include "signalbox.key" $path }}: {{ $content | quote }}
  {{- end }}
{{- end }}
