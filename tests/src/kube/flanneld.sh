#!/bin/sh
# Stands in for flanneld with its VXLAN backend: follows the Nodes, and writes the device, each
# peer's three entries and the subnet file. While /etc/flannel/no-lease exists, it waits as flanneld
# does for a network configuration that etcd has lost.
network=10.244.0.0/16
each_node='{.type} {.object.metadata.name} {.object.spec.podCIDR} {.object.status.addresses[0].address}{"\n"}'

mac_of() {
    echo "$1" | (IFS=. read -r a b c d; printf '02:fa:%02x:%02x:%02x:%02x' "$a" "$b" "$c" "$d")
}

take_lease() {
    ip address replace "${1%/*}/32" dev flannel.1
    mkdir -p /run/flannel
    printf 'FLANNEL_NETWORK=%s\nFLANNEL_SUBNET=%s\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n' \
        $network "${1%.*}.1/${1#*/}" >/run/flannel/.subnet.env
    mv /run/flannel/.subnet.env /run/flannel/subnet.env
}

add_peer() {
    ip neighbor replace "${1%/*}" lladdr "$(mac_of "$2")" dev flannel.1 nud permanent
    bridge fdb replace "$(mac_of "$2")" dev flannel.1 dst "$2" self permanent
    ip route replace "$1" via "${1%/*}" dev flannel.1 onlink
}

remove_peer() {
    ip route del "$1" dev flannel.1
    ip neighbor del "${1%/*}" dev flannel.1
    bridge fdb del "$(mac_of "$2")" dev flannel.1 self
}

while [ -e /etc/flannel/no-lease ]; do sleep 1; done
own=$1
ip link add flannel.1 address "$(mac_of "$own")" up type vxlan id 1 local "$own" dev ens5 dstport 8472 nolearning
iptables -t nat -A POSTROUTING -s $network ! -d $network -j MASQUERADE
while :; do
    kubectl --kubeconfig /etc/flannel/kubeconfig get nodes --watch --output-watch-events \
        --output "jsonpath=$each_node" |
        while read -r event name range address; do
            state=/run/flanneld.$name
            if [ -z "$address" ] || { [ "$event" != DELETED ] && [ -e "$state" ]; }; then
                continue
            elif [ "$event" = DELETED ]; then
                remove_peer "$range" "$address"
                rm -f "$state"
            elif [ "$address" = "$own" ]; then
                take_lease "$range" && touch "$state"
            else
                add_peer "$range" "$address" && touch "$state"
            fi
        done
    sleep 1
done
