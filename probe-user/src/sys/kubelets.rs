//! The names under which a kubelet runs.

/// Processes that are or embed the kubelet, in order of preference.
pub const KUBELETS: [&str; 7] = [
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "k3s",
    "microshift",
    "rke2",
];

/// Whether a kubelet of this name may also run an API server in the same process.
pub fn may_embed_api_server(name: &str) -> bool {
    KUBELETS.contains(&name) && !matches!(name, "kubelet" | "k3s-agent")
}
