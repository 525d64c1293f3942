//! The names under which a kubelet runs.

/// Processes that are or embed the kubelet, the surest first.
pub const KUBELETS: [&str; 7] = [
    "kubelet",
    "kubelite",
    "k3s-server",
    "k3s-agent",
    "k3s",
    "microshift",
    "rke2",
];

/// False for a process of that name that is never anything but a kubelet.
pub fn may_embed_api_server(name: &str) -> bool {
    KUBELETS.contains(&name) && !matches!(name, "kubelet" | "k3s-agent")
}
