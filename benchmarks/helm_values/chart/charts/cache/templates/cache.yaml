apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-cache
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}-cache}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-cache}
    spec:
      containers:
        - name: cache
          image: {{ .Values.image }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
