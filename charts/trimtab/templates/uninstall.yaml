{{- $name := include "trimtab.name" . }}
{{- $self := list . "uninstall" }}
{{- range $event, $ending := include "trimtab.endingFeatures" . | fromJson }}
{{- $hook := dict "helm.sh/hook" $event "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $features := ternary (list "uninstall" "read") (list "uninstall") (has "automation" $ending) }}
{{- range $ending }}{{ $features = append $features (printf "uninstall-%s" .) }}{{ end }}
---
{{- include "trimtab.rbac" (dict "root" $ "component" "uninstall" "features" $features "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "trimtab.account" $self }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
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
          image: {{ include "trimtab.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - operator
            - release
            - --lease={{ $.Release.Namespace }}/{{ $name }}
            {{- range $ending }}
            - --only={{ . }}
            {{- end }}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: {{ dig "limits" "memory" "2Gi" ($.Values.resources | default dict) | quote }}}
          securityContext: {{- include "trimtab.containerSecurity" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
