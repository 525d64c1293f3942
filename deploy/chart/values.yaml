image:
  # No image is published. This is the name under which `cargo xtask dist` packs it, which works
  # where the archive was imported on each node. docs/install.md says how to push it instead.
  repository: localhost/netvitals
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# false: only the capabilities that docs/security.md lists. That needs Kubernetes 1.30.
privileged: true
# Among those, CAP_SYS_RESOURCE. It lifts the limit on locked memory, which BPF maps count against
# before Linux 5.11. auto lists the Nodes, and leaves it out if all are newer.
liftMemlock: auto

# GKE admits this class outside kube-system only with a ResourceQuota. "" sets none.
priorityClassName: system-node-critical

# None, where the host's / is a private mount and the runtime refuses the pod, as in Docker Desktop.
# The probe then misses file systems that are mounted after it has started.
mountPropagation: HostToContainer

# Metrics and health checks, on the host's network.
port: 19480

# The folder on each node in which the history outlasts a rollout. It takes at most 10 MiB, and is
# the only place that the probe writes to. "" keeps the history in memory alone.
stateDir: /var/lib/netvitals

# Further flags for `netvitals serve`, such as --hold=30s or --active=off.
args: []
# For the probes and the watcher, such as HTTPS_PROXY.
env: []

# docs/install.md derives these from measurements.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
  # No CPU limit: a throttled probe reads its own delay as the network's.
  limits:
    memory: 256Mi

# Leave out the control-plane nodes, because the static pod or the systemd unit serves them.
skipControlPlane: false
# For `helm template`: a static pod in place of the DaemonSet.
staticPod: false

nodeSelector:
  kubernetes.io/os: linux
# For every pod of the chart.
podLabels: {}
# For the probes alone.
podAnnotations: {}

# One watcher follows the Nodes and the witnesses, and publishes them in two ConfigMaps. Each probe
# then knows which peers it should have, their names and their witnesses. See docs/roster.md.
roster:
  enabled: true
  # For the watcher, beside those for the control plane and for a broken network.
  tolerations: []
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
    limits:
      memory: 128Mi

# One more pod on each node, on the pod network and without rights, for round trips between pods.
witness:
  enabled: true
  # Let witnesses talk to each other on port 19481, and to nothing else. Set this where a
  # NetworkPolicy denies by default.
  networkPolicy: false
  resources:
    requests:
      cpu: 1m
      memory: 4Mi
    limits:
      memory: 32Mi

kubernetes:
  # Write node conditions and Events. Without this or the roster, the pods get no API credentials.
  enabled: false
  # Taint a node NoSchedule while one of the conditions is true. A fault on every node then stops
  # all scheduling: read docs/install.md first.
  taint: false
  # The key of a taint that nodes register with, to be removed once routing is proven.
  startupTaint: ""
  # Hold each probe to its own node, conditions and taints. Left out before Kubernetes 1.30.
  admissionPolicy: true

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which your Prometheus selects the above, such as `release: kube-prometheus-stack`.
  labels: {}
  scrapeInterval: 30s
  # Where your copy of the docs/ folder is served. Alerts and the dashboard link to pages under
  # it. Without one they have no links, and alerts give a command that prints the runbook's entry.
  docsUrl: ""
