//! What the user chose, as the watches need it.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::roster::Place;

#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    pub node_name: String,
    pub purpose: Purpose,
    /// How long a symptom must last to become a finding.
    pub hold: Duration,
    /// The hold for a symptom that is certain. `None` if the user has chosen one hold for all.
    pub short_hold: Option<Duration>,
    pub boot_grace: Duration,
    /// Whether probes may be sent.
    pub active: bool,
    /// A host outside the cluster that may be probed. No recording holds its name.
    #[serde(skip)]
    pub outside_target: Option<OutsideTarget>,
    pub etcd_ports: Vec<u16>,
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub host_root: PathBuf,
    pub cni: CniSettings,
    /// Hooks that are treated as if the kernel refused them.
    pub disabled_hooks: Vec<String>,
    /// Whether the cluster's Nodes are read.
    pub roster: bool,
    /// Where a watcher publishes them. Without that, they are read directly.
    pub roster_from: Option<Place>,
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub witness_file: Option<PathBuf>,
    /// Without a kubeconfig, the pod's service account is used.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutsideTarget {
    Address(std::net::SocketAddr),
    Name(String, u16),
}

/// Where a node differs from the distributions that netvitals knows.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CniSettings {
    /// The folders of network configuration. If this is empty, they are searched for.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub config_folders: Vec<PathBuf>,
    /// The folders of plugins, until a call names others. If this is empty, they are searched for.
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub program_folders: Vec<PathBuf>,
    /// More names of processes that are or embed the kubelet.
    pub kubelet_names: Vec<String>,
    /// More names of flanneld.
    pub flanneld_names: Vec<String>,
}

/// What the process is for. Short runs may spend more to see more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Serve,
    /// A user waits for a verdict: `check`, `peers` or `top`.
    Check,
    Trace,
}
