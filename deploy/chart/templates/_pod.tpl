{{/* What the DaemonSet's pods and the static pod share. */}}
{{- define "netvitals.pod" -}}
hostNetwork: true
hostPID: true
# The host's resolver: cluster DNS runs on the network under watch.
dnsPolicy: Default
enableServiceLinks: false
{{- with include "netvitals.priorityClass" . }}
priorityClassName: {{ . }}
{{- end }}
terminationGracePeriodSeconds: 10
tolerations:
  - operator: Exists
containers:
  - name: netvitals
    image: {{ include "netvitals.image" . }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    args:
      - serve
      {{- with .Values.kubernetes }}
      {{- if .enabled }}
      - --kubernetes
      {{- end }}
      {{- if .taint }}
      - --taint
      {{- end }}
      {{- with .startupTaint }}
      - --startup-taint={{ . }}
      {{- end }}
      {{- end }}
      {{- range .Values.args }}
      - {{ quote . }}
      {{- end }}
    # Not flags, so that commands run with `kubectl exec` get them too.
    env:
      - name: NETVITALS_HOST_ROOT
        value: /host
      - name: NETVITALS_LISTEN
        value: ":{{ .Values.port }}"
      - name: NETVITALS_NODE_NAME
        valueFrom:
          fieldRef:
            fieldPath: spec.nodeName
      {{- if include "netvitals.hasRoster" . }}
      - name: NETVITALS_ROSTER_FROM
        value: {{ .Release.Namespace }}/{{ include "netvitals.name" . }}-roster
      {{- end }}
      {{- if .Values.stateDir }}
      - name: NETVITALS_STATE_DIR
        value: /state
      {{- end }}
      {{- with .Values.env }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    ports:
      - name: metrics
        containerPort: {{ .Values.port }}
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
      {{- toYaml .Values.resources | nindent 6 }}
    securityContext:
      readOnlyRootFilesystem: true
      {{- if .Values.privileged }}
      privileged: true
      {{- else }}
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
        {{- if include "netvitals.liftsMemlock" . }}
        add: [BPF, PERFMON, NET_ADMIN, NET_RAW, SYS_PTRACE, DAC_READ_SEARCH, SYS_RESOURCE]
        {{- else }}
        add: [BPF, PERFMON, NET_ADMIN, NET_RAW, SYS_PTRACE, DAC_READ_SEARCH]
        {{- end }}
      # Some runtimes' default profile allows bpf() only with SYS_ADMIN.
      seccompProfile:
        type: Unconfined
      # The runtimes' default AppArmor and SELinux profiles hide the host's processes and files.
      appArmorProfile:
        type: Unconfined
      seLinuxOptions:
        type: spc_t
      {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      {{- /*
      The mount is recursive, so it holds /sys/fs/bpf, where network plugins pin their maps. A volume
      of its own would stop the pod on a node that lacks that folder, or whose /sys is a private mount.
      */}}
      - name: host
        mountPath: /host
        readOnly: true
        # etcd's volume may be mounted after the probe has started.
        mountPropagation: {{ .Values.mountPropagation | default "HostToContainer" }}
      {{- if .Values.stateDir }}
      - name: state
        mountPath: /state
      {{- end }}
volumes:
  - name: host
    hostPath:
      path: /
      type: Directory
  {{- with .Values.stateDir }}
  - name: state
    hostPath:
      path: {{ quote . }}
      type: DirectoryOrCreate
  {{- end }}
{{- end }}

{{/* Not empty unless the user or the cluster says that no kernel is older than 5.11. */}}
{{- define "netvitals.liftsMemlock" -}}
{{- $wanted := dig "liftMemlock" "auto" .Values.AsMap }}
{{- if kindIs "bool" $wanted }}
{{- if $wanted }}yes{{ end }}
{{- else }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $kernel := regexFind "^[1-9][0-9]*\\.[0-9]+" (dig "status" "nodeInfo" "kernelVersion" "" .) }}
{{- if and $kernel (semverCompare "<5.11.0" $kernel) }}yes{{ end }}
{{- else }}yes
{{- end }}
{{- end }}
{{- end }}
