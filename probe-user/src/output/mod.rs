//! The ways out for a report: metrics, HTTP, text and Kubernetes.

pub mod http;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod metrics;
pub mod pcap;
pub mod text;
