#!/bin/sh
# Removes the conditions and the taint that netvitals has left on nodes where it no longer writes.
set -eu
if [ $# = 0 ]; then
    echo "usage: $0 NODE... | --all | --selector=LABEL" >&2
    exit 2
fi
gone='"$patch": "delete"'
nodes=$(if [ "$1" = --all ]; then kubectl get nodes -o name; else kubectl get nodes -o name "$@"; fi)
for node in $nodes; do
    kubectl patch "$node" --subresource=status --patch "{\"status\": {\"conditions\": [
        {\"type\": \"OverlayRoutingFailed\", $gone}, {\"type\": \"PodNetworkSetupFailed\", $gone},
        {\"type\": \"ServicesFailed\", $gone}]}}"
    if kubectl get "$node" -o 'jsonpath={.spec.taints[*].key}' | grep -qw netvitals/failed; then
        kubectl taint "$node" netvitals/failed-
    fi
done
