# Prints kubeadm's manifest of CoreDNS, for this cluster's image. That is on the control plane alone, so
# both replicas run there. CoreDNS 1.8 cannot exempt a zone from its cache.
kubeadm init phase addon coredns --config /etc/kubeadm.yaml --print-manifest |
    sed -E 's|^( *)image: .*|\1image: localhost/control-plane:lab\n\1command: [coredns]|
        s|kubernetes.io/os: linux|node-role.kubernetes.io/control-plane: ""|
        /disable (success|denial)/d'
