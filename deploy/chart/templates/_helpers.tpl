{{- define "netvitals.name" -}}
{{ contains "netvitals" .Release.Name | ternary .Release.Name (printf "%s-netvitals" .Release.Name) }}
{{- end }}

{{- define "netvitals.selector" -}}
app.kubernetes.io/name: netvitals
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "netvitals.labels" -}}
{{ include "netvitals.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object outside any namespace. */}}
{{- define "netvitals.clusterMetadata" -}}
name: {{ include "netvitals.name" . }}
labels:
  {{- include "netvitals.labels" . | nindent 2 }}
{{- end }}

{{- define "netvitals.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "netvitals.clusterMetadata" . }}
{{- end }}

{{- define "netvitals.monitoringMetadata" -}}
{{ include "netvitals.metadata" . }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out a value that the earlier chart did not have. */}}
{{- define "netvitals.priorityClass" -}}
{{ hasKey .Values "priorityClassName" | ternary .Values.priorityClassName "system-node-critical" }}
{{- end }}

{{- define "netvitals.image" -}}
"{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end }}

{{/* Each of these is "true" or empty. A static pod is rendered alone, and has no service account. */}}
{{- define "netvitals.hasRoster" -}}
{{ if and (dig "roster" "enabled" true .Values.AsMap) (not .Values.staticPod) }}true{{ end }}
{{- end }}

{{- define "netvitals.hasWitness" -}}
{{ if and (dig "witness" "enabled" true .Values.AsMap) (not .Values.staticPod) }}true{{ end }}
{{- end }}

{{- define "netvitals.hasToken" -}}
{{ if or .Values.kubernetes.enabled (include "netvitals.hasRoster" .) }}true{{ end }}
{{- end }}
