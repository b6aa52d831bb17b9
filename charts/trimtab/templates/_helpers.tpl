{{/* Names the release's objects. It leaves space for the longest suffix in a label's 63 characters. */}}
{{- define "trimtab.name" -}}
{{- ternary .Release.Name (printf "%s-trimtab" .Release.Name) (contains "trimtab" .Release.Name) | replace "." "-" | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "trimtab.labels" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Gives a component's selector labels. It takes (list $ COMPONENT), as do trimtab.podMetadata and trimtab.pod. */}}
{{- define "trimtab.selector" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "trimtab.podMetadata" -}}
{{- $values := (first .).Values -}}
labels: {{- merge (include "trimtab.selector" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- /* trimtab must not evict or resize itself in mid-action. */}}
annotations: {{- merge (dict "trimtab.dev/opt-out" "true") $values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/* Gives the fields that every pod's spec shares. */}}
{{- define "trimtab.pod" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
serviceAccountName: {{ include "trimtab.account" . }}
{{- /* A Service named trimtab would otherwise set TRIMTAB_* variables. */}}
enableServiceLinks: false
securityContext: {{- include "trimtab.podSecurity" $root | nindent 2 }}
{{- /* The pods that lift the disk pressure taint must tolerate it. */}}
{{- $own := dict "key" "node.katalyst.kubewharf.io/SystemRootfs" "operator" "Exists" "effect" "NoSchedule" }}
tolerations: {{- append $values.tolerations $own | toYaml | nindent 2 }}
{{- range $field, $value := merge (pick $values "nodeSelector" "affinity" "priorityClassName") (dict "imagePullSecrets" $values.image.pullSecrets) }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "trimtab.account" -}}
{{ include "trimtab.name" (first .) }}{{ if ne (last .) "operator" }}-{{ last . }}{{ end }}
{{- end }}

{{- define "trimtab.image" -}}
{{- $missing := "image.repository is not set. No trimtab image is published: build the project's Dockerfile, push it to your registry, and add --set image.repository=REGISTRY/trimtab" -}}
{{ printf "%s:%v" (required $missing .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "trimtab.podSecurity" -}}
{{- $fixed := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" -}}
{{- $given := deepCopy .Values.podSecurityContext -}}
{{- if dig "openshift" "enabled" false .Values.AsMap -}}
{{- $given = omit $given "runAsUser" "runAsGroup" "fsGroup" -}}
{{- end -}}
{{ merge $given $fixed | toYaml }}
{{- end }}

{{- define "trimtab.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}
