//! The process names of container runtimes.

pub const CONTAINERD: &str = "containerd";
pub const CRI_O: &str = "crio";
pub const RUNTIMES: [&str; 3] = [CONTAINERD, CRI_O, "cri-dockerd"];
