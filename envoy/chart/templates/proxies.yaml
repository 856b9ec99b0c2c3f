{{- include "signalbox.check" . }}
{{ .Values.rendered.manifests }}
