{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "rayledger.credentials" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "rayledger.metadata" (list . "credentials" "") | nindent 2 }}
  # The masking key belongs with the ledger, which is kept too.
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range include "rayledger.natsUsers" . | printf "masking-key %s" | splitList " " }}
  {{- /* Letters only: NATS parses a variable's value, and would take a leading digit for a number. */}}
  {{ . }}: {{ get $kept . | default (randAlpha 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- with .Values.alerter.config }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "rayledger.metadata" (list $ "alerts" "alerter") | nindent 2 }}
data:
  alerts.yaml: {{ toYaml . | b64enc | quote }}
{{- end }}
