{{- if and (eq .Values.mode "manage") .Values.crds.install }}
{{- /* Helm's crds/ folder would be installed in `observe` too, and a template could overwrite or delete KubeRay's. */}}
{{- $rules := "- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}" }}
{{- include "rayledger.job" (list . "crds" (list "--install") "ClusterRole" $rules) }}
{{- end }}
