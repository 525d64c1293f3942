# Recording and alert rules for the probes of one cluster. docs/alerts.md explains each alert.
#
# One fault is seen from many nodes. The recorded series work out who is to blame, and each alert
# leaves out what a broader one already explains. They are one group, because each rule reads the
# results of those above it.
groups:
  - name: netvitals
    interval: 30s
    rules:
      # Who holds each underlay address, and when it was last scraped. The series feeds on itself,
      # so that a dead node keeps its name for a week. A reused address goes to its latest holder.
      - record: address:netvitals_last_seen:timestamp
        expr: |
          topk by (address) (1,
            max by (address, node, instance) (timestamp(netvitals_node_address_info))
            or last_over_time(address:netvitals_last_seen:timestamp[30m]) > time() - 7 * 86400
          )

      - record: node_check:netvitals_judging:info
        expr: |
          group by (node, check) (
            (netvitals_status == 1 unless on (job, instance, check) netvitals_check_starting == 1)
            * on (job, instance) group_left (node) topk by (job, instance) (1, netvitals_node_info)
          )

      # A probe that restarts is away for a scrape, and then needs time to find its faults again.
      # Meanwhile the next two series keep their values, so that no alert starts to wait anew.
      - record: node_check:netvitals_restarting:info
        expr: |
          (
            last_over_time(node_check:netvitals_judging:info[1m5s])
            or last_over_time(node_check:netvitals_judging:info[3m5s]) and on (node) netvitals_node_info
          )
          unless node_check:netvitals_judging:info

      - record: node_check_state:netvitals_status:current
        expr: |
          node_check_state:netvitals_status:current{state=~"failed|degraded"}
          and on (node, check) node_check:netvitals_restarting:info
          or on (node, check) group by (node, check, state) (
            (netvitals_status == 1) * on (job, instance) group_left (node)
            topk by (job, instance) (1, netvitals_node_info)
          )

      - record: node_subject:netvitals_finding:open
        expr: |
          group by (node, check, cause, subject, locus) (
            netvitals_finding * on (job, instance) group_left (node)
            topk by (job, instance) (1, netvitals_node_info)
          )
          or node_subject:netvitals_finding:open and on (node, check) node_check:netvitals_restarting:info

      # The findings whose subject is an address, with or without a port, as `address`.
      - record: node_address:netvitals_finding:open
        expr: |
          label_replace(
            node_subject:netvitals_finding:open{check="routing", subject=~"[0-9.]+|[0-9a-f]*:[0-9a-f:]+"},
            "address", "$1", "subject", "(.+)")
          or label_replace(
            node_subject:netvitals_finding:open{check="etcd", subject=~".+:[0-9]+"},
            "address", "$1", "subject", "\\[?([^\\]]+)\\]?:[0-9]+")

      # The same, with `peer`: the name of the node at that address, or else the address.
      - record: node_peer:netvitals_finding:open
        expr: |
          node_address:netvitals_finding:open * on (address) group_left (peer)
          group by (address, peer) (
            label_replace(address:netvitals_last_seen:timestamp, "peer", "$1", "node", "(.+)")
          )
          or label_replace(
            node_address:netvitals_finding:open unless on (address) address:netvitals_last_seen:timestamp,
            "peer", "$1", "address", "(.+)")

      # A dead node is still a scrape target. One that is not has been removed on purpose, however
      # long its peers keep their routes to it.
      - record: address:netvitals_departed:info
        expr: group by (address) (address:netvitals_last_seen:timestamp unless on (instance) up)

      - record: check:netvitals_watching:count
        expr: count by (check) (node_check_state:netvitals_status:current{state!="unknown"})

      # This many nodes with one kind of trouble are one incident. A probe names at most 20
      # subjects for a cause, so a higher limit might never be reached.
      - record: check:netvitals_crowd:count
        expr: clamp(check:netvitals_watching:count / 10, 3, 20)

      - record: check:netvitals_widely_failed:count
        expr: |
          count by (check) (node_check_state:netvitals_status:current{state="failed"})
          >= check:netvitals_crowd:count

      # Nodes that enough others have lost, with the number of those. A node whose own routing has
      # failed is no witness. One that knows that it is broken has a better alert. One that only loses
      # some packets is still reached.
      - record: node:netvitals_unreachable_from:count
        expr: |
          sum by (node) (label_replace(
            count by (peer) (group by (node, peer) (
              node_peer:netvitals_finding:open{check="routing", cause!="packet_loss"}
              unless on (address) address:netvitals_departed:info
              unless on (node) node_check_state:netvitals_status:current{check="routing", state="failed"}
            )),
            "node", "$1", "peer", "(.+)"))
          >= scalar(clamp(check:netvitals_watching:count{check="routing"} / 10, 2, 20))
          unless on (node) node_check_state:netvitals_status:current{check=~"routing|setup", state="failed"}

      # Either a crowd is unreachable, or several unreachable nodes are alive and say the same of
      # the others, which is how a small group on the far side of a split looks.
      - record: cluster:netvitals_split:count
        expr: |
          count(node:netvitals_unreachable_from:count) >= scalar(check:netvitals_crowd:count{check="routing"})
          or count(
            node:netvitals_unreachable_from:count and on (node)
            count by (node) (group by (node, peer) (
              node_peer:netvitals_finding:open{check="routing", cause!="packet_loss"}
              unless on (address) address:netvitals_departed:info
            )) >= 2
          ) >= 2

      - record: cluster:netvitals_routing_incident:info
        expr: group(cluster:netvitals_split:count or check:netvitals_widely_failed:count{check="routing"})

      - record: node:netvitals_blamed:info
        expr: |
          group by (node) (
            node_check_state:netvitals_status:current{state="failed"} or node:netvitals_unreachable_from:count
          )

      # What the whole cluster uses, as the nodes that have lost it say. One endpoint of several is left out.
      - record: cause:netvitals_service_outage:count
        expr: |
          count by (cause) (group by (node, cause) (
            node_subject:netvitals_finding:open{cause=~"dns_no_endpoints|api_server_unreachable"}
            or node_subject:netvitals_finding:open{cause=~"dns_server_failing|dns_cluster_names_fail|service_endpoint_dead"}
            and on (node) (
              (netvitals_service_answers == 0) * on (job, instance) group_left (node)
              topk by (job, instance) (1, netvitals_node_info)
            )
          ))
          >= scalar(clamp(count(netvitals_node_info) / 10, 2, 20))
          or count by (cause) (group by (node, cause) (node_subject:netvitals_finding:open{cause="dns_upstream_failing"}))

      - record: node_subject:netvitals_finding:unexplained
        expr: |
          node_subject:netvitals_finding:open
          unless on (cause) cause:netvitals_service_outage:count
          unless on (node) node:netvitals_blamed:info
          unless on (node, check, subject) (
            node_peer:netvitals_finding:open
            and on (peer) label_replace(node:netvitals_blamed:info, "peer", "$1", "node", "(.+)")
            or node_peer:netvitals_finding:open{check="routing"} and on (address) address:netvitals_departed:info
          )
          unless (node_subject:netvitals_finding:open{check="routing"} and on () cluster:netvitals_routing_incident:info)

      # The causes are in the description, not in labels: when a better cause replaces a symptom,
      # it is still the same alert. Nor does a missed scrape or a restarted probe end it.
      - alert: NetvitalsNodeFailed
        expr: |
          count by (node) (
            node_check_state:netvitals_status:current{state="failed"}
            unless on (check) check:netvitals_widely_failed:count
          )
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: The network of {{ $labels.node }} has failed, and it should get no pods.
          description: >-
            {{ range printf "topk(5, node_subject:netvitals_finding:open{node=%q})" $labels.node | query | sortByLabel "cause" -}}
            {{ .Labels.cause }} ({{ .Labels.subject }}): docs/runbook.md#{{ .Labels.cause }}{{ "\n" }}
            {{- end }}
          runbook_url: docs/alerts.md#netvitalsnodefailed

      - alert: NetvitalsNodeUnreachable
        expr: node:netvitals_unreachable_from:count unless on () cluster:netvitals_routing_incident:info
        for: 5m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes cannot reach the pods of {{ $labels.node }}."
          description: >-
            {{ range printf "sort_desc(count by (cause) (node_peer:netvitals_finding:open{check='routing', peer=%q}))" $labels.node | query -}}
            {{ .Labels.cause }} ({{ .Value }} findings): docs/runbook.md#{{ .Labels.cause }}{{ "\n" }}
            {{- end }}
          runbook_url: docs/alerts.md#netvitalsnodeunreachable

      - alert: NetvitalsClusterSplit
        expr: cluster:netvitals_split:count unless on () check:netvitals_widely_failed:count{check="routing"}
        for: 5m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: A group of nodes is cut off from the rest.
          description: >-
            Among the unreachable:
            {{- range query "topk(10, node:netvitals_unreachable_from:count)" | sortByLabel "node" }} {{ .Labels.node }}{{ end }}
          runbook_url: docs/alerts.md#netvitalsclustersplit

      - alert: NetvitalsClusterFailed
        expr: max(check:netvitals_widely_failed:count)
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: The network has failed on {{ $value }} nodes.
          description: >-
            {{ range query "sort_desc(count by (cause) (group by (node, cause) (node_subject:netvitals_finding:open and on (node, check) node_check_state:netvitals_status:current{state='failed'})))" -}}
            {{ .Labels.cause }} ({{ .Value }} nodes): docs/runbook.md#{{ .Labels.cause }}{{ "\n" }}
            {{- end }}
          runbook_url: docs/alerts.md#netvitalsclusterfailed

      - alert: NetvitalsClusterServiceDown
        expr: |
          max(
            cause:netvitals_service_outage:count
            unless (
              cause:netvitals_service_outage:count{cause=~"api_server_unreachable|service_endpoint_dead"}
              and on () node_check_state:netvitals_status:current{check="etcd", state="failed"}
            )
          )
          unless on () cluster:netvitals_routing_incident:info
        for: 2m
        keep_firing_for: 3m
        labels:
          severity: critical
        annotations:
          summary: Cluster DNS or the API server fails, as {{ $value }} nodes see it.
          description: >-
            {{ range query "sort_desc(cause:netvitals_service_outage:count)" -}}
            {{ .Labels.cause }} ({{ .Value }} nodes): docs/runbook.md#{{ .Labels.cause }}{{ "\n" }}
            {{- end }}
          runbook_url: docs/alerts.md#netvitalsclusterservicedown

      # The offset asks that one finding has lasted, so that a run of short ones stays silent.
      - alert: NetvitalsDegraded
        expr: |
          count by (check, cause) (
            node_subject:netvitals_finding:unexplained and node_subject:netvitals_finding:unexplained offset 5m
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cause }} has lasted ten minutes. Open findings: {{ $value }}."
          description: >-
            {{ range printf "topk(10, node_subject:netvitals_finding:unexplained{cause=%q})" $labels.cause | query | sortByLabel "node" -}}
            on {{ .Labels.node }}: {{ .Labels.subject }}{{ "\n" }}
            {{- end }}
          runbook_url: docs/runbook.md#{{ $labels.cause }}

      - alert: NetvitalsProbeBlind
        expr: |
          count by (node) (
            (netvitals_hook_attached == 0) * on (job, instance) group_left (node)
            topk by (job, instance) (1, netvitals_node_info)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The probe on {{ $labels.node }} could not attach {{ $value }} of its kernel hooks.
          runbook_url: docs/alerts.md#netvitalsprobeblind

      # Asks whether the value moves, not how old it is, so that a node's wrong clock does not matter.
      - alert: NetvitalsProbeStuck
        expr: |
          group by (node) (
            (changes(netvitals_last_evaluation_timestamp_seconds[5m]) == 0)
            * on (job, instance) group_left (node) topk by (job, instance) (1, netvitals_node_info)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The probe on {{ $labels.node }} answers, but its verdicts are no longer updated.
          runbook_url: docs/alerts.md#netvitalsprobestuck

      - alert: NetvitalsProbeDown
        expr: |
          group by (node, instance) (up{job="netvitals"} == 0)
          unless on (instance) (address:netvitals_last_seen:timestamp and on (node) node:netvitals_blamed:info)
          unless on () cluster:netvitals_routing_incident:info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The probe on {{ or $labels.node $labels.instance }} cannot be scraped.
          runbook_url: docs/alerts.md#netvitalsprobedown

      - alert: NetvitalsAbsent
        expr: absent(up{job="netvitals"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Prometheus knows of no netvitals probe.
          runbook_url: docs/alerts.md#netvitalsabsent
