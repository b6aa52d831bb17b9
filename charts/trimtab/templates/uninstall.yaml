{{- /* Taints may remain after pressure.allow is lowered. Their ConfigMap shows whether any was set. */}}
{{- if or (eq .Values.pressure.allow "act") (lookup "v1" "ConfigMap" "kube-system" "trimtab-taints") }}
{{- $self := list . "uninstall" }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "trimtab.rbac" (dict "root" . "component" "uninstall" "features" (list "uninstall") "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "trimtab.account" $self }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata: {{- include "trimtab.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "trimtab.pod" $self | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: release
          image: {{ include "trimtab.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [operator, release, "--lease={{ .Release.Namespace }}/{{ include "trimtab.name" . }}"]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext: {{- include "trimtab.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
