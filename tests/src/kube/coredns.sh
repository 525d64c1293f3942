# Prints kubeadm's manifest of CoreDNS, for this cluster's image. That is on the control plane alone, so
# both replicas run there. CoreDNS 1.8 cannot exempt a zone from its cache. The nodes have no
# resolver, without which it does not start, so it gets one that is out of reach, as in a closed network.
kubeadm init phase addon coredns --config /etc/kubeadm.yaml --print-manifest |
    sed -E 's|^( *)image: .*|\1image: localhost/control-plane:lab\n\1command: [coredns]|
        s|kubernetes.io/os: linux|node-role.kubernetes.io/control-plane: ""|
        s|forward . /etc/resolv.conf|forward . 192.0.2.53|
        /disable (success|denial)/d'
