{{- /* These Secrets are made in the cluster, so every rendering is the same. Like the ledger, they outlive the release. */}}
{{- $secrets := list }}{{ $arguments := list "--namespace" .Release.Namespace }}
{{- if not .Values.existingSecret }}
{{- $secrets = append $secrets (include "rayledger.credentials" .) }}
{{- $arguments = concat $arguments (list "--passwords" (last $secrets)) }}
{{- range include "rayledger.natsUsers" . | printf "masking-key %s" | splitList " " }}
{{- $arguments = concat $arguments (list "--key" .) }}
{{- end }}
{{- end }}
{{- if include "rayledger.selfSigned" . }}
{{- $secrets = append $secrets (include "rayledger.storeTls" .) }}
{{- $arguments = concat $arguments (list "--certificate" (last $secrets)) }}
{{- $host := printf "%s-store" (include "rayledger.name" .) }}
{{- $arguments = concat $arguments (list "--host" $host) }}
{{- range list .Release.Namespace "svc" (get .Values.settings "cluster-domain" | default "cluster.local") }}
{{- $host = printf "%s.%s" $host . }}
{{- $arguments = concat $arguments (list "--host" $host) }}
{{- end }}
{{- end }}
{{- if $secrets }}
{{- include "rayledger.job" (list . "keys" $arguments "Role" (include "rayledger.rules.keys" $secrets)) }}
{{- end }}
