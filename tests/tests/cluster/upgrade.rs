//! From the last release to this tree. `cargo xtask release` builds that release first.

use std::thread;
use std::time::Duration;

use netvitals_lab::kube::{Cluster, Cni};
use netvitals_lab::{Cause, Check, Process, State};
use serde_json::Value;

use crate::SETTINGS;
use crate::probe::{Probe, items};
use crate::setup::CONDITION;

/// Longer than a new daemon leaves a condition alone: twice the hold, and 5 s.
const AFTERWARDS: Duration = Duration::from_secs(40);

#[test]
#[ignore = "runs in `cargo xtask release`"]
fn an_upgrade_that_reuses_the_released_values_keeps_a_condition_and_its_taint() {
    let cluster = &Cluster::start(Cni::StandIn);
    let node = &cluster.join_with(|node| node.write("/etc/flannel/no-lease", ""));
    for node in [cluster.control_plane(), node] {
        node.import_image("released/image.tar");
    }
    let settings = format!("--set={SETTINGS},image.tag=released");
    cluster.roll_out("target/released/deploy/chart", &[settings]);
    let probe = Probe::on(cluster, node);
    probe.expect_taint(CONDITION, "SubnetFileMissing");
    let has_fleet = || probe.exec(&["fleet", "--help"]).succeeded();
    assert!(!has_fleet(), "this is not the released program");

    let mut watch = cluster.client("kubectl");
    let watch = Process::spawn(watch.args(["get", "node", node.name(), "--watch", "-o=json"]));
    node.wait_until("the watch has begun", || !watch.stdout().is_empty());
    let flags = ["--reuse-values", "--set=image.tag="].map(String::from);
    cluster.roll_out("deploy/chart", &flags);
    let probe = Probe::on(cluster, node);
    assert!(has_fleet(), "the program was not replaced");
    probe.wait_for_finding(Check::Setup, Cause::SubnetFileMissing, State::Failed);
    thread::sleep(AFTERWARDS);

    assert!(watch.is_running(), "{}", watch.stderr());
    let output = watch.stdout();
    // The last may be cut short.
    let versions = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
    let versions = Vec::from_iter(versions.map_while(Result::ok));
    assert!(!versions.is_empty(), "{output}");
    for version in versions {
        let is_true = |it: &Value| it["type"] == CONDITION && it["status"] == "True";
        let is_ours = |it: &Value| it["key"] == "netvitals/failed";
        assert!(
            items(&version["status"]["conditions"]).any(is_true)
                && items(&version["spec"]["taints"]).any(is_ours),
            "{version:#}"
        );
    }

    node.sh("rm /etc/flannel/no-lease");
    probe.expect_no_taint(CONDITION);
}
