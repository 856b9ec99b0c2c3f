# Written by `signalbox render istio|envoy-gateway --helm-values`. Pass that output with -f.
rendered: {}

image:
  # Build it from the Dockerfile, and push it to your own registry.
  repository: signalbox
  # The default is the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullSecrets: []

# More than one needs `state.redis` in the config if it has writes, quotas, agents or memory.
replicas: 1

# An existing Secret, whose keys become the sidecar's environment: SIGNALBOX_TOKEN, and any other tokens and keys.
secretName: signalbox
# More variables, such as OTEL_EXPORTER_OTLP_ENDPOINT or HF_ENDPOINT.
env: {}
# Write one JSON decision record a request to standard output.
decisionLog: true

project:
  # A volume source that holds the project, when it is too large for a ConfigMap. Render with --no-files.
  volume: {}
data:
  # A volume source for models, fitted classifiers and knowledge versions. The default is lost with the pod.
  volume: {}

resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

# A first start downloads models and embeds the knowledge.
startupSeconds: 900
drain:
  # How long a pod goes on serving after SIGTERM, while proxies learn that it is leaving.
  delaySeconds: 5
  # How long it then waits for the requests in flight. A tool loop streams through it.
  timeoutSeconds: 120

networkPolicy:
  enabled: true
  # Namespaces that may connect, beside the release's and the proxies'.
  namespaces: [monitoring]

podLabels: {}
podAnnotations: {}
serviceAccountAnnotations: {}
nodeSelector: {}
tolerations: []
