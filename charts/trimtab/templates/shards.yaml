{{- if .Values.shards.count }}
{{- $self := list . "shards" }}
{{- $shards := .Values.shards }}
{{- $at := $shards.at | default (dateInZone "2006-01-02T15:04:05Z" now "UTC") }}
{{- include "trimtab.rbac" (dict "root" . "component" "shards" "features" (ternary (list "read" "config-maps") (list "read") (default false .Values.rbac.readConfigMaps)) "accountAnnotations" .Values.serviceAccount.annotations) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other values make another Job.
  name: {{ include "trimtab.account" $self }}-{{ list $at .Chart.Version .Values | toJson | sha256sum | trunc 6 }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "trimtab.labels" . | nindent 4 }}
    app.kubernetes.io/component: shards
spec:
  completionMode: Indexed
  completions: {{ $shards.count }}
  parallelism: {{ $shards.parallelism }}
  # A shard that fails may have printed a partial report, which a second try would print again.
  backoffLimitPerIndex: 0
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata: {{- include "trimtab.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "trimtab.pod" $self | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: shard
          image: {{ include "trimtab.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- if $shards.existingClaim }}
          command: [sh, -c, 'exec trimtab "$@" > "/reports/shard-$SHARD.json"', sh]
          {{- end }}
          args:
            - recommend
            - --shard=$(SHARD)/{{ $shards.count }}
            - {{ printf "--at=%s" $at | quote }}
            - --output=json
            - --no-cache
            {{- include "trimtab.historyArgs" . | nindent 12 }}
            {{- range $shards.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            {{- include "trimtab.historyEnv" . | nindent 12 }}
          resources: {{- toYaml $shards.resources | nindent 12 }}
          securityContext: {{- include "trimtab.containerSecurity" . | nindent 12 }}
          volumeMounts:
            {{- include "trimtab.mounts" . | nindent 12 }}
            {{- if $shards.existingClaim }}
            - {name: reports, mountPath: /reports}
            {{- end }}
      volumes:
        {{- include "trimtab.volumes" . | nindent 8 }}
        - {name: data, emptyDir: {}}
        {{- with $shards.existingClaim }}
        - {name: reports, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
{{- end }}
