//! The ways out for a report: metrics, HTTP, text and Kubernetes.

pub mod fleet;
#[cfg(target_os = "linux")]
pub mod history_file;
#[cfg(target_os = "linux")]
pub mod http;
#[cfg(all(target_os = "linux", feature = "kubernetes"))]
pub mod kubernetes;
#[cfg(target_os = "linux")]
pub mod metrics;
pub mod pcap;
pub mod text;
