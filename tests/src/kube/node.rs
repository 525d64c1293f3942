//! One node of a [`Cluster`](super::Cluster): a machine with containerd and a kubelet.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use super::{Cni, KUBE_PATIENCE, find, in_repository, kubectl_program};
use crate::cluster::ENABLE_FORWARDING;
use crate::{CNI_BIN, Host, eventually};

/// busybox, which sleeps unless it is given a command.
pub const POD_IMAGE: &str = "localhost/busybox:lab";

/// What a node needs beside Debian's installed packages.
const PROGRAMS: [&str; 5] = [
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "kubeadm",
    "kubelet",
];

/// A handle to a node, which is also a [`Host`]. Its uplink is `ens5`, and its logs are in /var/log.
#[derive(Clone)]
pub struct KubeNode {
    name: String,
    address: Ipv4Addr,
    host: Host,
}

impl KubeNode {
    /// Starts containerd, and leaves the kubelet to the cluster.
    pub(super) fn boot(number: u8, router: &Host, cni: Cni) -> Self {
        let name = format!("node-{number}");
        let mut programs = PROGRAMS.map(find).to_vec();
        programs.push(kubectl_program());
        let node = Self {
            host: Host::machine(&name, &programs),
            address: Ipv4Addr::new(172, 30, number, 10),
            name,
        };
        node.plug_into(router);
        node.install_services();
        if cni == Cni::StandIn {
            node.install_flannel();
        }
        node.start_containerd();
        for image in [
            "cluster/busybox.tar",
            "cluster/kube-proxy.tar",
            "dist/netvitals-image.tar",
        ] {
            node.import_image(image);
        }
        node
    }

    fn start_containerd(&self) {
        self.start_service("containerd");
        self.wait_until("containerd answers", || {
            self.path("/run/containerd/containerd.sock").exists()
        });
    }

    /// Cuts a worker's power, and starts it again after `time_off`. Its files outside /run stay. So do
    /// the kernel's uptime, its sysctls and the uplink's address.
    pub fn reboot(&self, time_off: Duration) {
        let name = &self.name;
        self.sh(format!("set -- {name}\n{}", include_str!("power_off.sh")));
        thread::sleep(time_off);
        self.connect();
        self.start_containerd();
        self.start_service("kubelet");
        if self.path("/etc/services.d/flanneld").exists() {
            self.start_service("flanneld");
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// Starts `containerd`, `kubelet` or `flanneld`.
    #[track_caller]
    pub fn start_service(&self, name: &str) {
        self.sh(format!("service start {name}"));
    }

    #[track_caller]
    pub fn stop_service(&self, name: &str) {
        self.sh(format!("service stop {name}"));
    }

    /// Panics, with the end of this node's logs, unless `condition` comes true.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        // Most conditions run kubectl, which is not cheap.
        let is_met = eventually(KUBE_PATIENCE, || {
            condition() || {
                thread::sleep(KUBE_PATIENCE / 200);
                false
            }
        });
        assert!(
            is_met,
            "{}: gave up waiting until {what}\n{}",
            self.name,
            self.sh("tail -n 15 /var/log/*.log /var/log/containers/netvitals* 2>&1 | cut -c -400")
        );
    }

    /// Loads an archive that lies under target/.
    pub fn import_image(&self, archive: &str) {
        let path = in_repository("target").join(archive);
        let contents = fs::read(&path).unwrap_or_else(|error| {
            panic!("{}: {error}; run `cargo xtask cluster`", path.display())
        });
        self.feed("ctr --namespace k8s.io images import -", &contents);
    }

    fn gateway(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address.to_bits() & !0xff | 1)
    }

    fn plug_into(&self, router: &Host) {
        let (name, address, gateway) = (&self.name, self.address, self.gateway());
        router.sh(format!(
            "ip link add {name} up type veth peer ens5 netns {}
            ip address add {gateway}/24 dev {name}",
            self.pid()
        ));
        self.sh(format!(
            "{ENABLE_FORWARDING}
            ip address add {address}/24 dev ens5"
        ));
        self.connect();
    }

    fn connect(&self) {
        let gateway = self.gateway();
        self.sh(format!(
            "ip link set ens5 up; ip route add default via {gateway}"
        ));
    }

    fn install_services(&self) {
        self.write_executable("/usr/local/bin/service", include_str!("service.sh"));
        self.write_executable("/usr/local/bin/runc-unlimited", include_str!("runc.sh"));
        self.write(
            "/etc/containerd/config.toml",
            include_str!("containerd.toml"),
        );
        self.write("/var/lib/kubelet/config.yaml", include_str!("kubelet.yaml"));
        self.sh(format!(
            "mkdir -p /etc/services.d /etc/kubernetes/manifests /etc/cni/net.d {CNI_BIN}
            ln -s /opt/plugins/* {CNI_BIN}
            cd /etc/services.d
            echo containerd >containerd
            echo kubelet --config /var/lib/kubelet/config.yaml --node-ip {} \\
                --kubeconfig /etc/kubernetes/kubelet.conf >kubelet",
            self.address
        ));
    }

    fn install_flannel(&self) {
        self.write_executable("/usr/local/bin/flanneld", include_str!("flanneld.sh"));
        self.write_executable(&format!("{CNI_BIN}/flannel"), include_str!("flannel.sh"));
        self.write(
            "/etc/services.d/flanneld",
            format!("flanneld {}", self.address),
        );
        let network = json!({"cniVersion": "1.0.0", "name": "cbr0", "plugins": [
            {"type": "flannel", "delegate": {"isDefaultGateway": true}},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ]});
        self.write("/etc/cni/net.d/10-flannel.conflist", network.to_string());
    }
}

impl Deref for KubeNode {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
