apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data: {{ toJson .Values.settings }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        checksum/settings: {{ toJson .Values.settings | sha256sum }}
    spec:
      containers:
        - name: app
          image: {{ .Values.image }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
        - name: proxy
          image: {{ .Values.proxy.image }}
          resources: {{- toYaml .Values.proxy.sizing | nindent 12 }}
