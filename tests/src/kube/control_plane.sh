# Makes the control plane's certificates and static pods with kubeadm. Arguments: its address, and
# kube-proxy's mode.
cat >/etc/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $1}
nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version --output short)
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
# They end when a busy machine makes them miss a renewal.
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: $2
# These belong to the real machine.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
oomScoreAdj: 0
END
for phase in 'certs all' 'kubeconfig admin' 'kubeconfig super-admin' 'kubeconfig controller-manager' \
    'kubeconfig scheduler' 'etcd local' 'control-plane all'; do
    # shellcheck disable=SC2086
    kubeadm init phase $phase --config /etc/kubeadm.yaml
done
cd /etc/kubernetes/manifests
sed -i 's|image: .*|image: localhost/control-plane:lab|' ./*.yaml
# Debian's etcd is older than the one that kubeadm expects.
sed -i -E '/--(experimental-|feature-gates|watch-progress-notify)/d; s#path: /(livez|readyz)#path: /health#' etcd.yaml
