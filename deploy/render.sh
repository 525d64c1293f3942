#!/bin/sh
# Makes the plain manifests from the chart, under the given folder or else in place.
set -eu
deploy=$(dirname "$0")
out=${1:-$deploy}

render() {
    file=$out/$1
    shift
    yaml=$(helm template netvitals "$deploy/chart" --namespace kube-system "$@")
    mkdir -p "$(dirname "$file")"
    printf '# Made from the chart by deploy/render.sh. Do not edit.\n%s\n' "$yaml" >"$file"
}

render manifests/netvitals.yaml
render static-pod/netvitals.yaml --set staticPod=true
