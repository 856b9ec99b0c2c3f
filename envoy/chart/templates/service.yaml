apiVersion: v1
kind: Service
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "signalbox.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8081, targetPort: http, appProtocol: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "signalbox.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
