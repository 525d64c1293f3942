{{- if include "netvitals.hasWitness" . }}
{{- $part := dict "root" . "component" "witness" }}
{{- $values := .Values.witness | default dict }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "netvitals.partClusterMetadata" $part | nindent 2 }}
description: A witness waits for room on a full node, and evicts no pod.
value: 0
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "netvitals.partSelector" $part | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      {{- include "netvitals.partPodMetadata" $part | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: {{ include "netvitals.partName" $part }}
      {{- include "netvitals.partPod" . | nindent 6 }}
      tolerations:
        - operator: Exists
      # No health checks: a broken network must not restart it.
      containers:
        - name: witness
          args: [witness]
          ports:
            - {name: witness-tcp, containerPort: 19481, protocol: TCP}
            - {name: witness-udp, containerPort: 19481, protocol: UDP}
          resources:
            {{- $usual := fromYaml "{requests: {cpu: 1m, memory: 4Mi}, limits: {memory: 32Mi}}" }}
            {{- $values.resources | default $usual | toYaml | nindent 12 }}
          {{- include "netvitals.partContainer" . | nindent 10 }}
          volumeMounts:
            - {name: run, mountPath: /run}
      volumes:
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- if $values.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "netvitals.partMetadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "netvitals.partSelector" $part | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- range $rules, $side := dict "ingress" "from" "egress" "to" }}
  {{ $rules }}:
    - {{ $side }}:
        - podSelector:
            matchLabels:
              {{- include "netvitals.partSelector" $part | nindent 14 }}
      ports:
        - {port: 19481, protocol: TCP}
        - {port: 19481, protocol: UDP}
  {{- if eq $rules "egress" }}
    # DNS, and the API servers behind the kubernetes Service.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
