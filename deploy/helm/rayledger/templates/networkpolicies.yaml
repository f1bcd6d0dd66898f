{{- $v := .Values }}{{ $policy := $v.networkPolicy }}
{{- if $policy.enabled }}
{{- $components := include "rayledger.components" . | splitList " " }}
{{- if not (or $v.nats.url $v.singlePod) }}{{ $components = append $components "nats" }}{{ end }}
{{- range $component := $components }}
{{- $runs := eq $component "single" | ternary (list "watcher" "prober" "store" "alerter" "nats") (list $component) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "rayledger.metadata" (list $ $component $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "rayledger.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- $ingress := list }}
  {{- if and $policy.metricsFrom (ne $component "nats") }}
  {{- $ingress = append $ingress (dict "ports" (list (dict "port" 9470)) "from" $policy.metricsFrom) }}
  {{- end }}
  {{- if has "store" $runs }}
  {{- /* The API server's own address, from which its proxy calls, differs from cluster to cluster. */}}
  {{- if $policy.storeFrom }}
  {{- $ingress = append $ingress (dict "ports" (list (dict "port" 8470)) "from" $policy.storeFrom) }}
  {{- else if eq $v.store.auth "kubernetes" }}
  {{- $ingress = append $ingress (dict "ports" (list (dict "port" 8470))) }}
  {{- end }}
  {{- end }}
  {{- if and (has "nats" $runs) (not $v.nats.url) }}
  {{- $ours := dict "podSelector" (dict "matchLabels" (include "rayledger.selector" (list $ "") | fromYaml)) }}
  {{- $ingress = append $ingress (dict "ports" (list (dict "port" 4222)) "from" (prepend $policy.subscribersFrom $ours)) }}
  {{- end }}
  {{- with $ingress }}
  ingress: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if has "alerter" $runs }}
  # Receivers may be anywhere.
  egress: [{}]
  {{- else if ne $component "nats" }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports:
        {{- range $policy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
    {{- if $v.nats.url }}
    - ports: [{port: {{ $v.nats.port }}}]
    {{- else }}
    - ports: [{port: 4222}]
      to:
        - podSelector:
            matchLabels: {{- include "rayledger.selector" (list $ "nats") | nindent 14 }}
    {{- end }}
    {{- if and (eq $component "store") $v.database.urlSecret }}
    - ports: [{port: {{ $v.database.port }}}]
    {{- end }}
    {{- if eq $component "prober" }}
    - to:
        - podSelector: {matchExpressions: [{key: ray.io/node-type, operator: In, values: [head, worker]}]}
          {{- with $v.namespaces }}
          namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
    {{- end }}
    {{- with $policy.extraEgress }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}
