//! A Kubernetes cluster of real parts: kubelets, containerd, kube-proxy, CoreDNS, and kubeadm's
//! control plane with etcd as a static pod. Only flanneld and its CNI plugin are stand-ins.
//!
//! Each node is a set of namespaces whose files lie in memory. kubectl and helm run on the router
//! between them, which has no route out. It all vanishes with the process that made it.
//!
//! To keep off the real machine, /sys and all of /proc/sys but `net` are read-only. The sysctls that
//! a kubelet insists on are plain files, and kube-proxy leaves conntrack's limits alone.

mod node;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;
use std::{env, thread};

use serde_json::Value;

pub use self::node::{KubeNode, POD_IMAGE};
use crate::cluster::ENABLE_FORWARDING;
use crate::{Host, Process, eventually};

/// How long to wait for something that passes through a kubelet's retries and a daemon's hold.
pub const KUBE_PATIENCE: Duration = Duration::from_secs(180);

const DAEMONS: &str = "daemonset/netvitals";
const KUBECONFIG: &str = "/run/cluster/kubeconfig";

/// Who gives pods their network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cni {
    /// Scripts that do what flanneld and its plugin do.
    StandIn,
    /// Nobody yet, so nodes are not Ready. The reference plugins are in /opt/cni/bin.
    None,
}

/// kube-proxy's mode.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum ProxyMode {
    Iptables,
    Nftables,
}

pub struct Cluster {
    router: Host,
    control_plane: KubeNode,
    cni: Cni,
    last_number: AtomicU8,
}

impl Cluster {
    /// Starts the control plane. Workers are added with [`Self::join`].
    pub fn start(cni: Cni) -> Self {
        Self::start_with(cni, ProxyMode::Iptables)
    }

    pub fn start_with(cni: Cni, mode: ProxyMode) -> Self {
        let router = Host::with_private_files();
        router.sh(ENABLE_FORWARDING);
        let control_plane = KubeNode::boot(1, &router, cni);
        control_plane.import_image("cluster/control-plane.tar");
        control_plane.sh(format!(
            "set -- {} {mode}\n{}",
            control_plane.address(),
            include_str!("control_plane.sh")
        ));
        router.write(
            KUBECONFIG,
            control_plane.sh("cat /etc/kubernetes/super-admin.conf"),
        );
        for (name, program) in [("kubectl", kubectl_program()), ("helm", find("helm"))] {
            let script = format!(
                "#!/bin/sh\nHOME=/run/cluster KUBECONFIG={KUBECONFIG} NO_PROXY='*' exec '{}' \"$@\"\n",
                program.display()
            );
            router.write_executable(&format!("/run/cluster/{name}"), script);
        }
        let cluster = Self {
            router,
            control_plane,
            cni,
            last_number: AtomicU8::new(1),
        };
        cluster.start_kubelet(&cluster.control_plane);
        cluster.finish_control_plane();
        cluster
    }

    /// What `kubeadm init` does once the API server answers.
    fn finish_control_plane(&self) {
        let node = &self.control_plane;
        node.wait_until("the API server is ready", || {
            self.try_kubectl(&["get", "--raw=/readyz"]).is_some()
        });
        self.kubectl(&[
            "create",
            "clusterrolebinding",
            "kubeadm:cluster-admins",
            "--clusterrole=cluster-admin",
            "--group=kubeadm:cluster-admins",
        ]);
        self.apply(node.sh(
            "kubeadm init phase addon kube-proxy --config /etc/kubeadm.yaml --print-manifest |
                sed 's|image: .*|image: localhost/kube-proxy:lab|'",
        ));
        self.apply(node.sh(include_str!("coredns.sh")));
        self.wait_until_registered(node);
        let role = "node-role.kubernetes.io/control-plane";
        self.kubectl(&["label", "node", node.name(), &format!("{role}=")]);
        self.kubectl(&["taint", "node", node.name(), &format!("{role}:NoSchedule")]);
    }

    pub fn router(&self) -> &Host {
        &self.router
    }

    pub fn control_plane(&self) -> &KubeNode {
        &self.control_plane
    }

    /// Adds a worker, which lives as long as the handle.
    pub fn join(&self) -> KubeNode {
        self.join_with(|_| {})
    }

    /// Adds a worker that `prepare` has changed before its kubelet and its agent start.
    pub fn join_with(&self, prepare: impl FnOnce(&KubeNode)) -> KubeNode {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        let node = KubeNode::boot(number, &self.router, self.cni);
        prepare(&node);
        self.start_kubelet(&node);
        self.wait_until_registered(&node);
        node
    }

    pub fn join_several(&self, count: u8) -> Vec<KubeNode> {
        thread::scope(|scope| {
            let joining: Vec<_> = (0..count).map(|_| scope.spawn(|| self.join())).collect();
            let joined = joining.into_iter().map(|node| node.join());
            joined.map(|node| node.expect("a node joins")).collect()
        })
    }

    /// Drains a worker, deletes its Node, and ends its machine, unless another handle holds that.
    pub fn remove(&self, node: KubeNode) {
        let every_pod = ["--ignore-daemonsets", "--delete-emptydir-data", "--force"];
        self.kubectl(&[&["drain", node.name()], &every_pod[..]].concat());
        node.stop_service("kubelet");
        self.kubectl(&["delete", "node", node.name()]);
    }

    fn start_kubelet(&self, node: &KubeNode) {
        let from_control_plane = |script: &str| self.control_plane.sh(script);
        let credentials = from_control_plane(&format!(
            "kubeadm kubeconfig user --config /etc/kubeadm.yaml --org system:nodes --client-name system:node:{}",
            node.name()
        ));
        node.write("/etc/kubernetes/kubelet.conf", credentials);
        let authority = "/etc/kubernetes/pki/ca.crt";
        node.write(authority, from_control_plane(&format!("cat {authority}")));
        node.start_service("kubelet");
        if self.cni == Cni::StandIn {
            let credentials = from_control_plane("cat /etc/kubernetes/super-admin.conf");
            node.write("/etc/flannel/kubeconfig", credentials);
            node.start_service("flanneld");
        }
    }

    fn wait_until_registered(&self, node: &KubeNode) {
        node.wait_until("the node has registered", || {
            self.try_kubectl(&["get", "node", node.name()]).is_some()
        });
    }

    /// kubectl or helm, as the cluster's administrator.
    pub fn client(&self, program: &str) -> Command {
        self.router.command(format!("/run/cluster/{program}"))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        Process::spawn(self.client("kubectl").args(arguments)).output()
    }

    /// What kubectl prints, if it succeeds.
    pub fn try_kubectl(&self, arguments: &[&str]) -> Option<String> {
        let outcome = Process::spawn(self.client("kubectl").args(arguments)).wait();
        outcome.succeeded().then_some(outcome.stdout)
    }

    /// An object or a list, by its path in the API.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", "--raw", path])).expect("JSON")
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) {
        Process::spawn_with_input(
            self.client("kubectl").args(["apply", "--filename=-"]),
            manifest.to_string().as_bytes(),
        )
        .output();
    }

    /// Installs or upgrades the chart, with `settings` as for `--set`, and waits for its daemons. A
    /// witness needs a pod network, which a node may lack.
    #[track_caller]
    pub fn install_chart(&self, settings: &[String]) {
        let flags = Vec::from_iter(settings.iter().map(|setting| format!("--set={setting}")));
        self.roll_out("deploy/chart", &flags);
    }

    /// The same for any chart in the repository, with `flags` for helm.
    #[track_caller]
    pub fn roll_out(&self, chart: &str, flags: &[String]) {
        Process::spawn(
            self.client("helm")
                .args(["upgrade", "--install", "--namespace=kube-system"])
                .args(flags)
                .arg("netvitals")
                .arg(in_repository(chart)),
        )
        .output();
        self.wait_for_rollout(DAEMONS);
    }

    /// Goes back by one revision, and waits for the chart's pods.
    #[track_caller]
    pub fn roll_back(&self) {
        let words = ["rollback", "--namespace=kube-system", "netvitals"];
        Process::spawn(self.client("helm").args(words)).output();
        self.wait_for_rollout(DAEMONS);
    }

    /// Until then DNS has no endpoint, which on a slow machine lasts long enough for a finding.
    #[track_caller]
    pub fn wait_for_dns(&self) {
        self.wait_for_rollout("deployment/coredns");
    }

    #[track_caller]
    fn wait_for_rollout(&self, workload: &str) {
        let status = format!("rollout status --namespace=kube-system --timeout=10s {workload}");
        let status: Vec<_> = status.split(' ').collect();
        assert!(
            eventually(KUBE_PATIENCE, || self.try_kubectl(&status).is_some()),
            "the pods of {workload} did not start:\n{}",
            self.kubectl(&["get", "pods,events", "--all-namespaces", "--output=wide"])
        );
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The kubectl beside kubeadm, since another on PATH may be of any version.
fn kubectl_program() -> PathBuf {
    let sibling = find("kubeadm").with_file_name("kubectl");
    if sibling.is_file() {
        sibling
    } else {
        find("kubectl")
    }
}

#[track_caller]
fn find(program: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{program} is not on PATH; run `cargo xtask cluster test`"))
}
