{{- define "signalbox.selector" -}}
app.kubernetes.io/name: signalbox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "signalbox.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "signalbox.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* A ConfigMap's key cannot hold a path, so a file is kept under the hash of its own. */}}
{{- define "signalbox.key" -}}
{{ sha256sum . | trunc 16 | printf "file-%s" }}
{{- end }}

{{/* Refuses a release that could not work, or that would be wrong in silence. */}}
{{- define "signalbox.check" -}}
{{- $rendered := .Values.rendered }}
{{- $_ := required "pass the output of `signalbox render istio --helm-values` with -f" $rendered.manifests }}
{{- $service := printf "%s.%s.svc." .Release.Name .Release.Namespace }}
{{- if and $rendered.sidecar (not (and (hasPrefix $service $rendered.sidecar) (hasSuffix ":8081" $rendered.sidecar))) }}
  {{- fail (printf "the manifests call %s, which is not this release; render with --sidecar %scluster.local:8081" $rendered.sidecar $service) }}
{{- end }}
{{- if and (gt (int .Values.replicas) 1) $rendered.needsSharedState (not $rendered.hasSharedState) }}
  {{- fail "this config has writes, quotas, agents or memory, so several replicas could repeat a write or pass a limit; set `state.redis` in it, or run one replica" }}
{{- end }}
{{- if and $rendered.manifests (not $rendered.files) (not .Values.project.volume) }}
  {{- fail "the values hold no files, so set project.volume" }}
{{- end }}
{{- end }}
