{{- $name := include "trimtab.name" . }}
{{- $labels := merge (include "trimtab.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  # The alerts look for job="trimtab".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "trimtab.selector" (list . "operator") | nindent 6 }}
  endpoints:
    - port: http
      # Otherwise Prometheus renames a workload's `namespace` label to `exported_namespace`.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  trimtab.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
