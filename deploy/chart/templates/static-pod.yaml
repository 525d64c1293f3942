{{- if .Values.staticPod }}
{{- if include "netvitals.hasToken" . }}
{{- fail "a static pod has no service account: unset kubernetes.enabled" }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: netvitals
  # The PodMonitor selects this, and the DaemonSet does not.
  labels:
    app.kubernetes.io/name: netvitals
spec:
  automountServiceAccountToken: false
  {{- if eq (include "netvitals.priorityClass" .) "system-node-critical" }}
  # The kubelet does not look up a static pod's priority class.
  priority: 2000001000
  {{- end }}
  {{- include "netvitals.pod" . | nindent 2 }}
{{- end }}
