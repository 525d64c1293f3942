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

fn version(probe: &Probe) -> String {
    Process::spawn(&mut probe.command(&["--version"])).output()
}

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
    let released = version(&probe);

    let mut watch = cluster.client("kubectl");
    let watch = Process::spawn(watch.args(["get", "node", node.name(), "--watch", "-o=json"]));
    node.wait_until("the watch has begun", || !watch.stdout().is_empty());
    let flags = ["--reuse-values", "--set=image.tag="].map(String::from);
    cluster.roll_out("deploy/chart", &flags);
    let probe = Probe::on(cluster, node);
    let upgraded = version(&probe);
    assert!(
        upgraded.contains(env!("CARGO_PKG_VERSION")) && upgraded != released,
        "{released} became {upgraded}"
    );
    probe.wait_for_finding(Check::Setup, Cause::SubnetFileMissing, State::Failed);
    thread::sleep(AFTERWARDS);

    assert!(watch.is_running(), "{}", watch.stderr());
    let output = watch.stdout();
    // Each state of the Node that the watch saw. The last may be cut short.
    let states = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
    let states = Vec::from_iter(states.map_while(Result::ok));
    assert!(!states.is_empty(), "{output}");
    for state in states {
        let is_true = |it: &Value| it["type"] == CONDITION && it["status"] == "True";
        let is_ours = |it: &Value| it["key"] == "netvitals/failed";
        assert!(
            items(&state["status"]["conditions"]).any(is_true)
                && items(&state["spec"]["taints"]).any(is_ours),
            "{state:#}"
        );
    }

    node.sh("rm /etc/flannel/no-lease");
    probe.expect_no_taint(CONDITION);
}
