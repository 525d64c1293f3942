apiVersion: v2
name: netvitals
description: An eBPF network health probe for Kubernetes nodes
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [ebpf, vxlan, cni, etcd, prometheus]
