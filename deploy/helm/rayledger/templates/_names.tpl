{{/* Short enough for the longest suffix to fit in 63 characters. */}}
{{- define "rayledger.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "rayledger.credentials" -}}
{{- .Values.existingSecret | default (printf "%s-credentials" (include "rayledger.name" .)) -}}
{{- end -}}

{{/* Not empty if the store's certificate is the one that the chart has made. */}}
{{- define "rayledger.selfSigned" -}}
{{- /* Values that are reused from an earlier chart may lack store.tls. */ -}}
{{- if and (dig "tls" true .Values.store) (not .Values.store.tlsSecret) }}true{{ end -}}
{{- end -}}

{{/* The Secret with the store's certificate, unless it has no TLS. */}}
{{- define "rayledger.storeTls" -}}
{{- include "rayledger.selfSigned" . | empty | ternary .Values.store.tlsSecret (printf "%s-store-certificate" (include "rayledger.name" .)) -}}
{{- end -}}

{{- define "rayledger.image" -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end -}}

{{/* The components that have a pod, a ServiceAccount and a NATS user of their own, separated by spaces. */}}
{{- define "rayledger.components" -}}
{{- .Values.singlePod | ternary "single" "watcher reconciler prober store alerter" -}}
{{- end -}}

{{/* The component that runs a service. Takes (list $ SERVICE). */}}
{{- define "rayledger.host" -}}
{{- (first .).Values.singlePod | ternary "single" (last .) -}}
{{- end -}}

{{/* The keys of the NATS passwords in the credentials, separated by spaces. */}}
{{- define "rayledger.natsUsers" -}}
{{- include "rayledger.components" . }}{{ range .Values.nats.subscribers }} subscriber-{{ . }}{{ end -}}
{{- end -}}

{{/* The variable from which NATS takes a password. Takes (list $ KEY). */}}
{{- define "rayledger.passwordVariable" -}}
{{- printf "NATS_%s_%s" (first .).Values.installation (last .) | replace "-" "_" | upper -}}
{{- end -}}

{{/* Both take (list $ COMPONENT), where an empty component is the whole release. */}}
{{- define "rayledger.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "rayledger.labels" -}}
{{- $root := first . -}}
{{ include "rayledger.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ $root.Chart.Name }}-{{ $root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes (list $ SUFFIX COMPONENT). */}}
{{- define "rayledger.metadata" -}}
{{- $root := first . -}}
name: {{ include "rayledger.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "rayledger.labels" (list $root (last .)) | nindent 2 }}
{{- end -}}
