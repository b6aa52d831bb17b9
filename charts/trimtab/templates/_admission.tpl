{{/*
Gives "true" if the cluster has ValidatingAdmissionPolicies. This goes by the version, because the
list of served APIs is incomplete whenever the chart is rendered offline.
*/}}
{{- define "trimtab.hasAdmissionPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/*
Gives "true" if the chart makes the webhook's certificate. Whoever may edit a webhook's configuration
could have any object sent anywhere. Only a ValidatingAdmissionPolicy can limit that permission, so
on a cluster that has none the webhook does not get it.
*/}}
{{- define "trimtab.makesCertificate" -}}
{{- if and .Values.rbac.admissionPolicy (not (include "trimtab.hasAdmissionPolicies" .)) }}true{{ end }}
{{- end }}

{{/*
Names the webhook's Secret and, after `zz-`, its configuration. Those that the chart fills have another
name than those that the webhook fills, so that an upgrade from one to the other meets no conflict.
*/}}
{{- define "trimtab.certificateName" -}}
{{ include "trimtab.account" (list . "webhook") }}{{ if include "trimtab.makesCertificate" . }}-static{{ end }}
{{- end }}

{{/* Gives the limits on the operator's writes. `allows` is a CEL expression. */}}
{{- define "trimtab.admissionRules" -}}
- name: only-own-configmaps
  message: trimtab writes only its own ConfigMaps
  resources: [configmaps]
  operations: [CREATE, UPDATE, DELETE]
  allows: request.name.startsWith("trimtab-")
- name: only-own-taint
  message: trimtab neither labels nor cordons a node, and sets only its own taint
  resources: [nodes, nodes/status]
  operations: [UPDATE]
  allows: >-
    [[dyn(oldObject), dyn(object)].map(node, [
    dyn(node.metadata.?labels.orValue({})),
    dyn(node.metadata.?ownerReferences.orValue([])),
    dyn(node.spec.?unschedulable.orValue(false)),
    dyn(node.spec.?taints.orValue([]).filter(taint,
    taint.key != "node.katalyst.kubewharf.io/SystemRootfs" || taint.effect != "NoSchedule"))
    ])].all(kept, kept[0] == kept[1])
- name: only-dry-run-pods
  message: trimtab creates pods only as a dry run
  resources: [pods]
  operations: [CREATE]
  allows: has(request.dryRun) && request.dryRun
{{- end }}
