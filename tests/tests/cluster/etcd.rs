//! An etcd that its manifest promises, and that never starts.

use netvitals_lab::{Cause, Check, State};

use crate::probe::Probe;
use crate::shared;

pub const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// The API server uses another member, and so can still be told.
#[test]
fn a_manifest_on_a_volume_that_is_not_mounted_is_named() {
    let cluster = shared();
    let link = format!("ln -s /mnt/etcd/etcd.yaml {MANIFEST}");
    let node = &cluster.join_with(|node| drop(node.sh(link)));
    let probe = Probe::on(cluster, node);
    probe
        .expect(Check::Etcd, Cause::EtcdNotStarted, State::Failed)
        .expect_mention("/mnt/etcd/etcd.yaml");
    probe.expect_event("EtcdFailed etcd_not_started");
    assert!(!probe.is_tainted());

    node.sh(format!("rm {MANIFEST}"));
    probe.expect_event("EtcdRecovered");
}
