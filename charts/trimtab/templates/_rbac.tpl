{{/* Gives the values of `trimtab operator --allow`, as a JSON list. */}}
{{- define "trimtab.allowed" -}}
{{- $allowed := list }}
{{- range $feature := list "rebalance" "pressure" }}
{{- $level := (get $.Values $feature).allow }}
{{- if ne $level "none" }}{{ $allowed = append $allowed (printf "%s-report" $feature) }}{{ end }}
{{- if eq $level "act" }}{{ $allowed = append $allowed $feature }}{{ end }}
{{- end }}
{{- if dig "automation" "enabled" false .Values.AsMap }}{{ $allowed = append $allowed "automation" }}{{ end }}
{{- toJson $allowed }}
{{- end }}

{{/* Gives the operator's features in permissions.yaml, as a JSON list. */}}
{{- define "trimtab.features" -}}
{{- $allowed := include "trimtab.allowed" . | fromJsonArray }}
{{- $features := concat (list "read" "operate") $allowed }}
{{- if without $allowed "rebalance-report" "pressure-report" }}
{{- $features = append $features "guard" }}
{{- end }}
{{- /* Whoever may create pods may act as any account, so this needs the limit to dry runs. */}}
{{- if and .Values.rbac.admissionPolicy (or (has "rebalance" $allowed) (has "automation" $allowed)) }}
{{- $features = append $features "dry-run" }}
{{- end }}
{{- if or (has "pressure-report" $allowed) (eq .Values.source "kubelets") }}
{{- $features = append $features "kubelets" }}
{{- end }}
{{- if .Values.rbac.readConfigMaps }}{{ $features = append $features "config-maps" }}{{ end }}
{{- toJson $features }}
{{- end }}

{{/*
Gives the features whose changes `trimtab operator release` must take back, by Helm hook, as JSON.
The values alone decide that for an uninstall. The lookups only add to it: the features that an upgrade
takes from a running operator, and taints that remain because no hook ran at such an upgrade.
*/}}
{{- define "trimtab.endingFeatures" -}}
{{- $allowed := include "trimtab.allowed" . | fromJsonArray }}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "trimtab.name" .) }}
{{- $running := list }}
{{- if dig "status" "readyReplicas" 0 $live }}
{{- range $live.spec.template.spec.containers }}{{ $running = concat $running (.args | default list) }}{{ end }}
{{- end }}
{{- $tainted := lookup "v1" "ConfigMap" .Release.Namespace "trimtab-taints" }}
{{- $hooks := dict }}
{{- range $feature := list "pressure" "automation" }}
{{- if or (has $feature $allowed) (and $tainted (eq $feature "pressure")) }}
{{- $_ := set $hooks "pre-delete" (append (dig "pre-delete" list $hooks) $feature) }}
{{- end }}
{{- if and (has (printf "--allow=%s" $feature) $running) (not (has $feature $allowed)) }}
{{- $_ := set $hooks "pre-upgrade" (append (dig "pre-upgrade" list $hooks) $feature) }}
{{- end }}
{{- end }}
{{- toJson $hooks }}
{{- end }}

{{/*
Renders a ServiceAccount, with the roles and bindings for some features.
Takes (dict "root" $ "component" NAME "features" LIST), and optionally "annotations" for every
object and "accountAnnotations".
*/}}
{{- define "trimtab.rbac" -}}
{{- $root := .root }}
{{- $name := include "trimtab.account" (list $root .component) }}
{{- $annotations := .annotations | default dict }}
{{- $permissions := $root.Files.Get "permissions.yaml" | replace "WEBHOOK" (include "trimtab.certificateName" $root) | replace "LEASE" (include "trimtab.name" $root | quote) | fromYaml }}
{{- $rules := dict }}
{{- range $feature := .features }}
{{- range $scope, $more := get $permissions $feature | default dict }}
{{- $namespace := ternary $root.Release.Namespace "" (eq $scope "release") }}
{{- $_ := set $rules $namespace (concat (get $rules $namespace | default list) $more) }}
{{- end }}
{{- end }}
{{- if and (has "read" .features) (ne .component "uninstall") (eq $root.Values.prometheus.route "proxy") }}
{{- $address := $root.Values.prometheus.address }}
{{- if not (regexMatch "^[-a-z0-9]+/(https:)?[-a-z0-9]+:[-a-z0-9]+(/|$)" $address) }}
{{- fail "prometheus.route=proxy is granted for one Service; set prometheus.address to NAMESPACE/SERVICE:PORT" }}
{{- end }}
{{- $parts := splitList "/" $address }}
{{- $proxy := dict "apiGroups" (list "") "resources" (list "services/proxy") "resourceNames" (list (index $parts 1)) "verbs" (list "get" "create") }}
{{- $_ := set $rules (first $parts) (append (get $rules (first $parts) | default list) $proxy) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- include "trimtab.labels" $root | nindent 4 }}
  annotations: {{ merge (dict) $annotations (.accountAnnotations | default dict) | toJson }}
{{- if and (has .component (list "operator" "shards")) (include "trimtab.readsOpenShift" $root) (dig "openshift" "bindMonitoringView" true $root.Values.AsMap) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-monitoring-view
  labels: {{- include "trimtab.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-monitoring-view}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
{{- range $namespace, $list := $rules }}
{{- range $suffix := list "" "Binding" }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "trimtab.labels" $root | nindent 4 }}
  annotations: {{ toJson $annotations }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- else }}
rules:
  {{- range uniq $list }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
