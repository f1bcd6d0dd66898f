# With an existing NATS cluster nothing mounts this: it is what that cluster's administrator must add.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "rayledger.metadata" (list . "nats" "nats") | nindent 2 }}
data: {{- include "rayledger.natsConfig" . | nindent 2 }}
