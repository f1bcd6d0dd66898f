{{- if and (eq .Values.mode "manage") .Values.crds.install }}
{{- /* Helm's crds/ folder would be installed in `observe` too, and a template could overwrite or delete KubeRay's. */}}
{{- $name := printf "%s:%s:crds" (include "rayledger.name" .) .Release.Namespace }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rayledger.metadata" (list . "crds" "crds") | nindent 2 }}
  annotations: {{ toJson $hook }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "rayledger.labels" (list . "crds") | nindent 4 }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels: {{- include "rayledger.labels" (list . "crds") | nindent 4 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rayledger.name" . }}-crds, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "rayledger.metadata" (list . "crds" "crds") | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "rayledger.labels" (list . "crds") | nindent 8 }}
    spec:
      {{- include "rayledger.podBasics" . | nindent 6 }}
      serviceAccountName: {{ include "rayledger.name" . }}-crds
      restartPolicy: Never
      containers:
        - name: crds
          image: {{ include "rayledger.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rayledger, crds, --install]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.watcher.resources }}
          {{- include "rayledger.containerSecurity" . | nindent 10 }}
{{- end }}
