//! The ways out for a report: metrics, HTTP, text and Kubernetes.

pub mod http;
pub mod metrics;
pub mod text;
