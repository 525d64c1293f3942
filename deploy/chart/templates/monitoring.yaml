{{- $rules := .Files.Get "files/rules.yaml" }}
{{- $dashboard := .Files.Get "files/dashboard.json" }}
{{- with .Values.monitoring.docsUrl }}
{{- $docs := printf "%s/" (trimSuffix "/" .) }}
{{- $rules = replace "docs/" $docs $rules }}
{{- $dashboard = replace "docs/" $docs $dashboard }}
{{- else }}
{{- $rules = replace "runbook_url: docs/runbook.md#" "runbook: netvitals explain " $rules }}
{{- $rules = regexReplaceAll "\\n *runbook_url: .*" $rules "" | replace "docs/runbook.md#" "netvitals explain " }}
{{- $dashboard = regexReplaceAll "\\{[^{}]*\"url\": \"docs/[^\"]*\"[^{}]*\\}" $dashboard "" }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "netvitals.monitoringMetadata" . | nindent 2 }}
spec:
  # The rules look for job="netvitals".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: netvitals
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.scrapeInterval }}
      honorLabels: true
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "netvitals.monitoringMetadata" . | nindent 2 }}
spec:
  {{- $rules | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "netvitals.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  netvitals.json: |
    {{- $dashboard | trim | nindent 4 }}
{{- end }}
