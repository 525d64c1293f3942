# Made from the chart by deploy/render.sh. Do not edit.
---
# Source: netvitals/templates/witness.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: netvitals-witness
  labels:
    app.kubernetes.io/name: netvitals-witness
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: witness
    app.kubernetes.io/version: "0.2.0"
description: A witness waits for room on a full node, and evicts no pod.
value: 0
preemptionPolicy: Never
---
# Source: netvitals/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: netvitals
  labels:
    app.kubernetes.io/name: netvitals
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/version: "0.2.0"

---
# Source: netvitals/templates/roster.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
---
# Source: netvitals/templates/roster.yaml
# The watcher fills this and the next. They are made here so that it needs no right to create any.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "kube-system"
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
---
# Source: netvitals/templates/roster.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: "kube-system"
  name: netvitals-roster-changes
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: netvitals-roster}
subjects:
  - {kind: ServiceAccount, namespace: "kube-system", name: netvitals-roster}
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "kube-system"
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [netvitals-roster, netvitals-roster-changes]
    verbs: [get, patch]
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "kube-system"
  name: netvitals-roster-reader
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [netvitals-roster, netvitals-roster-changes]
    verbs: [get, list, watch]
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "kube-system"
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: netvitals-roster}
subjects:
  - {kind: ServiceAccount, namespace: "kube-system", name: netvitals-roster}
---
# Source: netvitals/templates/roster.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "kube-system"
  name: netvitals-roster-reader
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: netvitals-roster-reader}
subjects:
  - {kind: ServiceAccount, namespace: "kube-system", name: netvitals}
---
# Source: netvitals/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "kube-system"
  name: netvitals
  labels:
    app.kubernetes.io/name: netvitals
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netvitals
      app.kubernetes.io/instance: "netvitals"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: netvitals
        app.kubernetes.io/instance: "netvitals"
        app.kubernetes.io/version: "0.2.0"
    spec:
      serviceAccountName: netvitals
      serviceAccount: netvitals
      automountServiceAccountToken: true
      nodeSelector:
        kubernetes.io/os: linux
      hostNetwork: true
      hostPID: true
      # The host's resolver: cluster DNS runs on the network under watch.
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      containers:
        - name: netvitals
          image: "localhost/netvitals:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
          # Not flags, so that commands run with `kubectl exec` get them too.
          env:
            - name: NETVITALS_HOST_ROOT
              value: /host
            - name: NETVITALS_LISTEN
              value: ":19480"
            - name: NETVITALS_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NETVITALS_ROSTER_FROM
              value: kube-system/netvitals-roster
            - name: NETVITALS_STATE_DIR
              value: /state
          ports:
            - name: metrics
              containerPort: 19480
          # Both go over loopback and ignore the verdict, so a broken network never restarts the probe.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: metrics, path: /readyz}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            readOnlyRootFilesystem: true
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: host
              mountPath: /host
              readOnly: true
              # etcd's volume may be mounted after the probe has started.
              mountPropagation: HostToContainer
            - name: state
              mountPath: /state
      volumes:
        - name: host
          hostPath:
            path: /
            type: Directory
        - name: state
          hostPath:
            path: "/var/lib/netvitals"
            type: DirectoryOrCreate

---
# Source: netvitals/templates/witness.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "kube-system"
  name: netvitals-witness
  labels:
    app.kubernetes.io/name: netvitals-witness
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: witness
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: netvitals-witness
      app.kubernetes.io/instance: "netvitals"
      app.kubernetes.io/component: witness
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: witness
        app.kubernetes.io/instance: netvitals
        app.kubernetes.io/name: netvitals-witness
        app.kubernetes.io/version: 0.2.0
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
        openservicemesh.io/sidecar-injection: disabled
        appmesh.k8s.aws/sidecarInjectorWebhook: disabled
    spec:
      automountServiceAccountToken: false
      priorityClassName: netvitals-witness
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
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
            limits:
              memory: 32Mi
            requests:
              cpu: 1m
              memory: 4Mi
          image: "localhost/netvitals:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run}
      volumes:
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}

---
# Source: netvitals/templates/roster.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "kube-system"
  name: netvitals-roster
  labels:
    app.kubernetes.io/name: netvitals-roster
    app.kubernetes.io/instance: "netvitals"
    app.kubernetes.io/component: roster
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: netvitals-roster
      app.kubernetes.io/instance: "netvitals"
      app.kubernetes.io/component: roster
  template:
    metadata:
      labels:
        app.kubernetes.io/component: roster
        app.kubernetes.io/instance: netvitals
        app.kubernetes.io/name: netvitals-roster
        app.kubernetes.io/version: 0.2.0
        istio.io/dataplane-mode: none
        kuma.io/sidecar-injection: disabled
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
        consul.hashicorp.com/connect-inject: "false"
        openservicemesh.io/sidecar-injection: disabled
        appmesh.k8s.aws/sidecarInjectorWebhook: disabled
    spec:
      # So that it works while the pod network does not. It listens on no port.
      hostNetwork: true
      serviceAccountName: netvitals-roster
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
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
      containers:
        - name: roster
          args:
            - roster
            - --publish-to=kube-system/netvitals-roster
            - --witness-selector=app.kubernetes.io/component=witness,app.kubernetes.io/instance=netvitals
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 48Mi
          image: "localhost/netvitals:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
