{{- if include "netvitals.hasRoster" . }}
{{- $part := dict "root" . "component" "roster" }}
{{- $daemon := include "netvitals.name" . }}
{{- $name := include "netvitals.partName" $part }}
{{- $values := .Values.roster | default dict }}
# The watcher fills this and the next. They are made here so that it needs no right to create any.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-changes
  labels:
    {{- include "netvitals.partLabels" $part | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "netvitals.partClusterMetadata" $part | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "netvitals.partClusterMetadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}, {{ $name }}-changes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-reader
  labels:
    {{- include "netvitals.partLabels" $part | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}, {{ $name }}-changes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-reader
  labels:
    {{- include "netvitals.partLabels" $part | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-reader}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ $daemon }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "netvitals.partSelector" $part | nindent 6 }}
  template:
    metadata:
      {{- include "netvitals.partPodMetadata" $part | nindent 6 }}
    spec:
      # So that it works while the pod network does not. It listens on no port.
      hostNetwork: true
      serviceAccountName: {{ $name }}
      {{- include "netvitals.partPod" . | nindent 6 }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      # Not every taint: it must leave a node that is dead or drained.
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: netvitals/failed, operator: Exists}
        {{- with .Values.kubernetes.startupTaint }}
        - {key: {{ quote . }}, operator: Exists}
        {{- end }}
        {{- with $values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: roster
          args:
            - roster
            - --publish-to={{ .Release.Namespace }}/{{ $name }}
            - --witness-selector=app.kubernetes.io/component=witness,app.kubernetes.io/instance={{ .Release.Name }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            {{- $usual := fromYaml "{requests: {cpu: 10m, memory: 48Mi}, limits: {memory: 128Mi}}" }}
            {{- $values.resources | default $usual | toYaml | nindent 12 }}
          {{- include "netvitals.partContainer" . | nindent 10 }}
{{- end }}
