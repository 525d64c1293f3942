//! Reads facts from the host: netlink, /proc, files, BPF objects and the Kubernetes API.
//!
//! It judges nothing, and knows no check. Every read has a bound.

#[cfg(target_os = "linux")]
pub mod bpf;
#[cfg(target_os = "linux")]
pub mod conntrack;
#[cfg(target_os = "linux")]
pub mod descriptors;
#[cfg(target_os = "linux")]
pub mod exec_streams;
#[cfg(target_os = "linux")]
mod go_proxy;
pub mod http;
#[cfg(target_os = "linux")]
pub mod kernel_symbols;
#[cfg(target_os = "linux")]
pub mod kubelets;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
#[cfg(target_os = "linux")]
pub mod memory;
#[cfg(target_os = "linux")]
pub mod namespace;
#[cfg(target_os = "linux")]
pub mod netlink;
#[cfg(target_os = "linux")]
pub mod outcomes;
#[cfg(target_os = "linux")]
pub mod pods;
#[cfg(target_os = "linux")]
pub mod processes;
#[cfg(target_os = "linux")]
pub mod root;
#[cfg(target_os = "linux")]
pub mod route_lookup;
#[cfg(target_os = "linux")]
pub mod ruleset;
#[cfg(target_os = "linux")]
pub mod runtimes;
#[cfg(target_os = "linux")]
pub mod sockets;
#[cfg(target_os = "linux")]
pub mod subnet_file;
#[cfg(target_os = "linux")]
pub mod sysctls;
#[cfg(target_os = "linux")]
pub mod tcp_probe;
#[cfg(target_os = "linux")]
pub mod wakeups;
#[cfg(target_os = "linux")]
pub mod witnesses;
