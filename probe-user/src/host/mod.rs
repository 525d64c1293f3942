//! Reads the state of the host: netlink, /proc and files. Every read has a bound.

pub mod cni;
pub(crate) mod counters;
pub(crate) mod firewall;
pub mod flannel;
pub(crate) mod kubernetes;
pub mod manifests;
pub mod netlink;
pub(crate) mod plugin_maps;
pub mod processes;
pub mod root;
pub mod sockets;
pub mod subnet_file;
pub mod sysctls;
