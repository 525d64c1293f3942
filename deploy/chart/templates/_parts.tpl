{{/*
What the watcher and the witnesses share. Where a template takes a part, that is a dict with the
chart's context as `root`, and a `component`.
*/}}

{{- define "netvitals.partName" -}}
{{ include "netvitals.name" .root }}-{{ .component }}
{{- end }}

{{/* The name is not `netvitals`, by which the DaemonSet, the PodMonitor and `fleet` select daemons. */}}
{{- define "netvitals.partSelector" -}}
app.kubernetes.io/name: netvitals-{{ .component }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "netvitals.partLabels" -}}
{{ include "netvitals.partSelector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
{{- end }}

{{- define "netvitals.partClusterMetadata" -}}
name: {{ include "netvitals.partName" . }}
labels:
  {{- include "netvitals.partLabels" . | nindent 2 }}
{{- end }}

{{- define "netvitals.partMetadata" -}}
namespace: {{ .root.Release.Namespace | quote }}
{{ include "netvitals.partClusterMetadata" . }}
{{- end }}

{{/* A mesh's proxy would answer in the witness's place. */}}
{{- define "netvitals.partPodMetadata" -}}
{{- $ours := include "netvitals.partLabels" . | fromYaml }}
{{- $noMesh := dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none" "kuma.io/sidecar-injection" "disabled" -}}
labels:
  {{- merge $ours $noMesh (.root.Values.podLabels | default dict) | toYaml | nindent 2 }}
annotations:
  linkerd.io/inject: disabled
  consul.hashicorp.com/connect-inject: "false"
  openservicemesh.io/sidecar-injection: disabled
  appmesh.k8s.aws/sidecarInjectorWebhook: disabled
{{- end }}

{{/* This and the next take the chart's context, and meet the restricted Pod Security Standard. */}}
{{- define "netvitals.partPod" -}}
dnsPolicy: Default
enableServiceLinks: false
terminationGracePeriodSeconds: 5
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- define "netvitals.partContainer" -}}
image: {{ include "netvitals.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
