{{- $v := .Values }}
{{- if $v.serviceAccount.create }}
{{- $accounts := include "rayledger.components" . | splitList " " }}
{{- if $v.store.discovery }}{{ $accounts = append $accounts "reader" }}{{ end }}
{{- if not (or $v.nats.url $v.singlePod) }}{{ $accounts = append $accounts "nats" }}{{ end }}
{{- range $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "rayledger.metadata" (list $ . .) | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- end }}

{{- if $v.rbac.create }}
{{- range $service := list "watcher" "reconciler" "prober" "reader" }}
{{- $account := eq $service "reader" | ternary $service (include "rayledger.host" (list $ $service)) }}
{{- with $rules := include (printf "rayledger.rules.%s" $service) $ }}
{{- range $v.namespaces | default (list "") }}
{{- include "rayledger.grant" (list $ $service . $account $rules) }}
{{- end }}
{{- end }}
{{- end }}

{{- if $v.rbac.clusterReads }}
{{- include "rayledger.grant" (list . "cluster-reads" "" (include "rayledger.host" (list . "watcher")) (include "rayledger.rules.cluster" .)) }}
{{- if include "rayledger.rules.reader" . }}
{{- include "rayledger.grant" (list . "reader-cluster" "" "reader" (include "rayledger.rules.reader-cluster" .)) }}
{{- end }}
{{- range $v.singlePod | ternary (list "single") (list "watcher" "reconciler" "prober") }}
{{- include "rayledger.grant" (list $ (printf "%s-identity" .) "" . (include "rayledger.rules.identity" $)) }}
{{- end }}
{{- end }}
{{- if eq $v.store.auth "kubernetes" }}
{{- include "rayledger.grant" (list . "reviews" "" (include "rayledger.host" (list . "store")) (include "rayledger.rules.reviews" .)) }}
{{- end }}
{{- $reconciler := include "rayledger.host" (list . "reconciler") }}
{{- if eq $v.mode "manage" }}
{{- include "rayledger.grant" (list . "kuberay-lease" $v.kuberayNamespace $reconciler (include "rayledger.rules.kuberay" .)) }}
{{- else if gt (int $v.reconciler.replicas) 1 }}
{{- $rules := include "rayledger.rules.lease" (printf "rayledger-%s-observer" $v.installation) }}
{{- include "rayledger.grant" (list . "lease" .Release.Namespace $reconciler $rules) }}
{{- end }}
{{- end }}
