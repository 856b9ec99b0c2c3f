apiVersion: v2
name: signalbox
description: The Signalbox sidecar, and the resources that load its filter into Istio or Envoy Gateway
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
