{{- $wanted := dict }}
{{- if not .Values.database.urlSecret }}{{ $_ := set $wanted "ledger" .Values.store.persistence }}{{ end }}
{{- if not .Values.nats.url }}{{ $_ := set $wanted "nats" .Values.nats.persistence }}{{ end }}
{{- range $name, $persistence := $wanted }}
{{- if not $persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "rayledger.metadata" (list $ $name "") | nindent 2 }}
  {{- if eq $name "ledger" }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $persistence.size | quote }}}
{{- end }}
{{- end }}
