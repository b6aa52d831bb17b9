{{- $acts := or (has "guard" (include "trimtab.features" . | fromJsonArray)) (include "trimtab.endingFeatures" . | fromJson) }}
{{- if and .Values.rbac.admissionPolicy $acts }}
{{- $name := include "trimtab.name" . }}
{{- $rules := include "trimtab.admissionRules" . | fromYamlArray }}
{{- $users := list }}
{{- range list "operator" "uninstall" }}
{{- $users = append $users (printf "system:serviceaccount:%s:%s" $.Release.Namespace (include "trimtab.account" (list $ .))) }}
{{- end }}
{{- $ours := dict "name" "operator" "expression" (printf "request.userInfo.username in %s" (toJson $users)) }}
{{- if include "trimtab.hasAdmissionPolicies" . }}
# RBAC cannot grant a prefix of names, one field, or only dry runs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      {{- range $rules }}
      - {apiGroups: [""], apiVersions: [v1], resources: {{ toJson .resources }}, operations: {{ toJson .operations }}}
      {{- end }}
  matchConditions:
    - {{ toJson $ours }}
  validations:
    {{- range $rules }}
    - expression: {{ printf "request.resource.resource != %q || (%s)" (first .resources) .allows | quote }}
      message: {{ .message }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- else }}
# Kubernetes 1.29 has no ValidatingAdmissionPolicy. Each webhook here matches only the requests that
# the policy would deny, and names a Service that does not exist, so the API server refuses them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
webhooks:
  {{- range $rules }}
  - name: {{ .name }}.trimtab.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: {{ quote $.Release.Namespace }}, name: {{ $name }}-denies-this}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: {{ toJson .resources }}, operations: {{ toJson .operations }}}
    matchConditions:
      - {{ toJson $ours }}
      - {name: denied, expression: {{ printf "!(%s)" .allows | quote }}}
    failurePolicy: Fail
    timeoutSeconds: 1
    sideEffects: None
  {{- end }}
{{- end }}
{{- end }}
