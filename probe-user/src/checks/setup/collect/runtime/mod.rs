//! Reads the kubelet and its container runtime: their processes, their settings and the CRI socket.
//!
//! It finds the CNI folders, but does not read the files in them. It imports no sibling folder.

mod containerd;
pub mod cri;
pub mod endpoint;
pub mod folders;
pub mod kubelets;
pub mod settings;
pub mod toml;
