//! Presents reports and histories: as metrics, over HTTP, as text or HTML, in a file, and on the
//! Kubernetes Node.
//!
//! It decides no verdict, and imports nothing from a check.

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
