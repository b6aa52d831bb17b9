{{- if and .Values.automation.enabled .Values.rbac.admissionPolicy (include "trimtab.hasAdmissionPolicies" .) }}
{{- $name := include "trimtab.account" (list . "webhook") }}
# Whoever may edit a webhook's configuration could have any object sent anywhere.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: webhook
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: kept
      expression: >-
        [dyn(oldObject), dyn(object)].map(each, each.?webhooks.orValue([]).map(hook, [
          dyn(hook.rules), dyn(hook.namespaceSelector), dyn(hook.objectSelector),
          dyn(hook.?matchConditions.orValue([])), dyn(hook.failurePolicy), dyn(hook.timeoutSeconds),
          dyn(hook.clientConfig.?service["namespace"].orValue("")),
          dyn(hook.clientConfig.?service.name.orValue("")),
          dyn(hook.clientConfig.?service.port.orValue(0)),
          dyn(has(hook.clientConfig.url) ? url(hook.clientConfig.url).getHost() : "")
        ]))
  validations:
    - expression: variables.kept[0] == variables.kept[1]
      message: trimtab's webhook sets only its caBundle and its path
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
