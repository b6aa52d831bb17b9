{{- if .Values.automation.enabled }}
{{- $self := list . "webhook" }}
{{- $name := include "trimtab.account" $self }}
{{- $labels := merge (include "trimtab.labels" . | fromYaml) (include "trimtab.selector" $self | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- $secret := include "trimtab.certificateName" . }}
{{- $service := dict "namespace" .Release.Namespace "name" $name "port" 443 }}
{{- $address := dict "service" $service }}
{{- $features := list "webhook" "certificate" }}
{{- $keys := "" }}
{{- if include "trimtab.makesCertificate" . }}
{{- /* The format and the path are those of operator/webhook/keys.py. */}}
{{- $made := genSelfSignedCert "trimtab webhook" nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 }}
{{- $pem := print $made.Cert $made.Key }}
{{- $keys = list $pem | toJson }}
{{- $_ := set $service "path" (printf "/size/%s" (sha256sum $pem | trunc 32)) }}
{{- $_ := set $address "caBundle" (b64enc $made.Cert) }}
{{- $features = list "webhook" }}
{{- end }}
{{- include "trimtab.rbac" (dict "root" . "component" "webhook" "features" $features) }}
---
# Even when the webhook fills this Secret, it is made here, so that it goes with the release.
apiVersion: v1
kind: Secret
metadata: {{- merge (dict "name" $secret) $metadata | toYaml | nindent 2 }}
{{- with $keys }}
data:
  keys.v1.json: {{ b64enc . }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Webhooks are called in the order of these names, and this one must see what the others inject.
  name: zz-{{ $secret }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
webhooks:
  - name: size.trimtab.dev
    admissionReviewVersions: [v1]
    # Where the webhook sets caBundle and the path, even empty ones would be put back by each sync.
    clientConfig: {{- toYaml $address | nindent 6 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
---
apiVersion: v1
kind: Service
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{- include "trimtab.selector" $self | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ .Values.automation.webhook.replicas }}
  # Each replica may fill half of what a quota has left, so there must never be three.
  {{- $alone := eq (int .Values.automation.webhook.replicas) 1 }}
  strategy:
    rollingUpdate: {maxSurge: {{ ternary 1 0 $alone }}, maxUnavailable: {{ ternary 0 1 $alone }}}
  selector:
    matchLabels: {{- include "trimtab.selector" $self | nindent 6 }}
  template:
    metadata: {{- include "trimtab.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "trimtab.pod" $self | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "trimtab.selector" $self | nindent 14 }}
      containers:
        - name: webhook
          image: {{ include "trimtab.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - webhook
            - --listen=:8080
            - --listen-tls=:{{ .Values.automation.webhook.port }}
            - --secret={{ .Release.Namespace }}/{{ $secret }}
            - --configuration=zz-{{ $secret }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: https, containerPort: {{ .Values.automation.webhook.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.automation.webhook.resources | nindent 12 }}
          securityContext: {{- include "trimtab.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge (dict "labels" (deepCopy .Values.monitoring.labels)) $metadata | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "trimtab.selector" $self | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- end }}
