//! What a packaged daemon must find. These faults need its probes, kernel programs, /proc and files.

use netvitals_lab::{
    CNI_BIN, CNI_CONFIG, Cause, Check, Daemon, HOLD, Host, Lab, Process, SUBNET_FILE, State,
    Subject, repeat, wait_until,
};

const LOCK: &str = "/var/lib/cni/networks/lab/lock";

/// A real plugin whose delegate waits for a lock.
pub struct HungPlugin {
    holder: Process,
    plugin: Process,
    _sandbox: Host,
}

impl HungPlugin {
    /// Begins before the daemon does, which can then learn of it from /proc alone.
    pub fn start(lab: &Lab) -> Self {
        let node = lab.node(1);
        let network = node.install_cni("bridge", "192.168.77.0/24");
        node.write(LOCK, "");
        // A hardened host hides its files from other users, and root is then one of those.
        node.sh(format!(
            "chown 1234 /etc/cni {CNI_BIN}; chmod 700 /etc/cni {CNI_BIN}"
        ));
        let holder = node.spawn(&["flock", "--no-fork", LOCK, "sleep", "600"]);
        wait_until("the lock is held", || {
            !node.run(&["flock", "--nonblock", LOCK, "true"]).succeeded()
        });
        let call = node.cni(&network, "web-0");
        let plugin = call.start("ADD");
        Self {
            holder,
            plugin,
            _sandbox: call.sandbox,
        }
    }
}

/// Breaks the first node, where `probe` runs, in one way after another.
pub fn expect_all_found(lab: &Lab, probe: &Daemon, hung: HungPlugin) {
    let [node, peer] = lab.nodes();
    let _kubelet = node.impersonate("kubelet");
    probe
        .expect_only(Cause::CniStalled, "bridge")
        .expect_mention("web-0")
        .expect_mention(LOCK)
        .expect_mention(hung.holder.pid());
    drop(hung.holder);
    assert!(hung.plugin.wait().succeeded());
    probe.expect_clear();
    probe.expect_state(Check::Routing, State::Ok);
    let metrics = probe.metrics();
    let blind: Vec<_> = metrics
        .select("netvitals_hook_attached")
        .filter(|(_, on)| *on == 0.0)
        .collect();
    assert!(blind.is_empty(), "{blind:?}");

    // Only an active probe finds the one, and the other lies in a folder that is not root's.
    let fault = lab.block_tunnel_to(peer);
    node.write(CNI_CONFIG, "{");
    probe.expect(Cause::TunnelBlocked, peer);
    probe
        .expect(Cause::CniConfigMissing, Subject::Any)
        .expect_mention("not valid JSON");
    fault.repair();

    // Only the kernel programs see this call, and the finding gives the host's path.
    let call = node.cni(&node.install_flannel_cni(), "web-1");
    let _retries = repeat(HOLD / 6, move || call.cycle());
    probe.expect(Cause::SubnetFileMissing, SUBNET_FILE);
}
