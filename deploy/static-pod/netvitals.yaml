# Made from the chart by deploy/render.sh. Do not edit.
---
# Source: netvitals/templates/static-pod.yaml
apiVersion: v1
kind: Pod
metadata:
  namespace: "kube-system"
  name: netvitals
  # The PodMonitor selects this, and the DaemonSet does not.
  labels:
    app.kubernetes.io/name: netvitals
spec:
  automountServiceAccountToken: false
  # The kubelet does not look up a static pod's priority class.
  priority: 2000001000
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
