//! The ways out for a report: metrics, HTTP, text and Kubernetes.

pub(crate) mod fleet;
pub(crate) mod history_file;
pub mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod metrics;
pub mod pcap;
pub mod text;
