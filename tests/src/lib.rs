//! A cluster of network namespaces for the end-to-end tests, the demo and the benchmarks.
//!
//! A [`Lab`] is a router, some [`Node`]s joined by a pod network, and a pod on each. It has no
//! route out, needs root, and vanishes with the process that made it, however that process ends.
//! netvitals is a black box here: the lab runs its binary and reads what users read.
//!
//! ```no_run
//! use netvitals_lab::{Cause, Lab};
//!
//! let lab = Lab::flannel(3);
//! let probe = lab.node(1).serve();
//! lab.node(1).remove_fdb_entry(lab.node(2));
//! probe.expect_only(Cause::FdbMissing, lab.node(2));
//! lab.node(1).program(lab.node(2));
//! probe.expect_clear();
//! ```
//!
//! Whatever runs in the background is a guard, and stops when it is dropped. A step that fails
//! panics with the command and its output.

mod bpf;
mod cluster;
mod cni;
mod crowd;
mod daemon;
mod etcd;
mod fault;
mod host;
pub mod http;
mod kernel;
pub mod kube;
mod layout;
mod made_up;
mod metrics;
mod networks;
mod node;
mod overlay;
pub mod packet;
mod process;
mod product;
mod prometheus;
mod report;
mod roster;
pub mod services;
mod timing;
mod traffic;
mod witness;

pub use cluster::Lab;
pub use cni::{CNI_BIN, CNI_CONFIG, CniCall, SUBNET_FILE};
pub use crowd::Crowd;
pub use daemon::{Daemon, HOLD};
pub use etcd::Etcd;
pub use fault::Fault;
pub use host::Host;
pub use kernel::kernel_is_older_than;
pub use layout::{Family, Layout, Mac, Overlay, SYNTHETIC_HOSTS, Style, Transport, UPLINK, Vtep};
pub use made_up::MadeUpFleet;
pub use metrics::Metrics;
pub use networks::{AWS_SECOND_UPLINK, Ipcache};
pub use node::Node;
pub use overlay::Table;
pub use process::{Outcome, Process};
pub use product::binary;
pub use prometheus::Prometheus;
pub use report::{Cause, Check, Detail, Finding, Locus, Report, State, Subject};
pub use timing::{KUBELET_PACE, PATIENCE, Repeat, eventually, repeat, wait_until};
pub use traffic::{ECHO_PORT, Server};
