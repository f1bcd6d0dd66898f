{{- with .Values.alerter.config }}
apiVersion: v1
kind: Secret
metadata: {{- include "rayledger.metadata" (list $ "alerts" "alerter") | nindent 2 }}
data:
  alerts.yaml: {{ toYaml . | b64enc | quote }}
{{- end }}
