apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "signalbox.selector" . | nindent 6 }}
{{- if .Values.networkPolicy.enabled }}
---
# It names no port, because an ambient mesh tunnels to one of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "signalbox.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ concat (list .Release.Namespace) (.Values.rendered.proxyNamespaces | default list) .Values.networkPolicy.namespaces | uniq | toJson }}
{{- end }}
