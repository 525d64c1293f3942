{{- if and .Values.kubernetes.enabled .Values.kubernetes.admissionPolicy (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- $name := include "netvitals.name" . }}
# RBAC can only grant a write to all of every node. This narrows it to what a probe needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "netvitals.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: written-by-netvitals
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: taints
      expression: "['netvitals/failed'{{ with .Values.kubernetes.startupTaint }}, '{{ . }}'{{ end }}]"
    - name: conditions
      expression: "['OverlayRoutingFailed', 'PodNetworkSetupFailed', 'ServicesFailed']"
  validations:
    - message: netvitals may change only the node that it runs on
      expression: >-
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: netvitals may change only its own taints
      expression: >-
        object.spec.?taints.orValue([]).filter(t, !(t.key in variables.taints)) ==
        oldObject.spec.?taints.orValue([]).filter(t, !(t.key in variables.taints))
    - message: netvitals may change only its own conditions
      expression: >-
        object.status.?conditions.orValue([]).filter(c, !(c.type in variables.conditions)) ==
        oldObject.status.?conditions.orValue([]).filter(c, !(c.type in variables.conditions))
    # An owner that does not exist would have the garbage collector delete the node.
    - message: netvitals may not relabel, annotate, adopt, cordon, resize or readdress a node
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.status.?capacity == oldObject.status.?capacity &&
        object.status.?allocatable == oldObject.status.?allocatable &&
        object.spec.?unschedulable == oldObject.spec.?unschedulable &&
        object.status.?addresses == oldObject.status.?addresses
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "netvitals.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
