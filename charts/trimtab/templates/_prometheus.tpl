{{/* Gives "true" if history is read from OpenShift's built-in monitoring. */}}
{{- define "trimtab.readsOpenShift" -}}
{{- if dig "openshift" "monitoring" false .Values.AsMap }}
{{- $backend := .Values.prometheus }}
{{- if or $backend.address $backend.existingSecret (ne $backend.route "direct") }}
{{- fail "openshift.monitoring sends the ServiceAccount's token to thanos-querier, and to no other store; unset prometheus.address, prometheus.existingSecret and prometheus.route" }}
{{- end -}}
true
{{- end }}
{{- end }}

{{/* Gives the flags with which the operator and the shards find their history. */}}
{{- define "trimtab.historyArgs" -}}
{{- $backend := .Values.prometheus -}}
- --route={{ $backend.route }}
{{- if include "trimtab.readsOpenShift" . }}
- --prometheus=openshift-monitoring/https:thanos-querier:9091
- --prometheus-token-file=/etc/trimtab/prometheus/token
- --prometheus-ca=/etc/trimtab/prometheus/ca
{{- end }}
{{- range $flag, $value := dict "prometheus" $backend.address "tenant" $backend.tenant "history" .Values.history }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $name, $value := $backend.clusterLabels }}
- {{ printf "--cluster-label=%s=%s" $name $value | quote }}
{{- end }}
{{- range $role, $key := pick $backend.secretKeys "token" "ca" "cert" "key" }}
- --prometheus-{{ ternary "token-file" $role (eq $role "token") }}=/etc/trimtab/prometheus/{{ $role }}
{{- end }}
{{- end }}

{{- define "trimtab.historyEnv" -}}
{{- $backend := .Values.prometheus -}}
{{- if ne (empty $backend.existingSecret) (empty $backend.secretKeys) }}
{{- fail "prometheus.existingSecret and prometheus.secretKeys go together; give both, such as --set prometheus.existingSecret=NAME,prometheus.secretKeys.token=token" }}
{{- end }}
{{- if and $backend.existingSecret (not $backend.address) }}
{{- fail "credentials go only to a store that you name; set prometheus.address" }}
{{- end }}
{{- if and (eq $backend.route "proxy") (omit $backend.secretKeys "header") }}
{{- fail "the service proxy passes on neither credentials nor TLS settings; set prometheus.route=direct" }}
{{- end }}
{{- range $role, $key := pick $backend.secretKeys "username" "password" "header" }}
- name: TRIMTAB_PROMETHEUS_{{ upper $role }}
  valueFrom:
    secretKeyRef: {name: {{ quote $backend.existingSecret }}, key: {{ quote $key }}}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "trimtab.mounts" -}}
- {name: data, mountPath: /var/lib/trimtab}
- {name: tmp, mountPath: /tmp}
{{- if or (include "trimtab.readsOpenShift" .) (pick .Values.prometheus.secretKeys "token" "ca" "cert" "key") }}
- {name: prometheus, mountPath: /etc/trimtab/prometheus, readOnly: true}
{{- end }}
{{- end }}

{{/* Gives the volumes for trimtab.mounts, except `data`. */}}
{{- define "trimtab.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- if include "trimtab.readsOpenShift" . }}
{{- /* The kubelet renews the token, and OpenShift keeps this ConfigMap in every namespace. */}}
- name: prometheus
  projected:
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3600}
      - configMap:
          name: openshift-service-ca.crt
          items: [{key: service-ca.crt, path: ca}]
{{- end }}
{{- with pick .Values.prometheus.secretKeys "token" "ca" "cert" "key" }}
- name: prometheus
  secret:
    secretName: {{ quote $.Values.prometheus.existingSecret }}
    items:
      {{- range $role, $key := . }}
      - {key: {{ quote $key }}, path: {{ $role }}}
      {{- end }}
{{- end }}
{{- end }}
