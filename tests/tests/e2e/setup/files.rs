//! Faults in the node's files, which show even while no plugin runs.

use netvitals_lab::{CNI_CONFIG, Cause, Check, Daemon, SUBNET_FILE, State};

use super::*;

const LEASE: &str = "FLANNEL_NETWORK=10.244.0.0/16\r\n\r\n# by hand\r\nFLANNEL_SUBNET=10.244.1.1/24\r\nFLANNEL_MTU=1450\r\nFLANNEL_IPMASQ=true";

#[track_caller]
fn expect_words(probe: &Daemon, cause: Cause, words: &str) {
    probe.expect_report(&format!("only {cause}, saying {words:?}"), |report| {
        report.causes() == [cause] && report.findings[0].text().contains(words)
    });
}

#[test]
fn a_node_without_a_lease_fails_until_it_has_a_whole_one() {
    let lab = one_node();
    let a = lab.node(1);
    let network = a.install_flannel_cni();
    let probe = a.serve();
    let _kubelet = keep_trying_every(KUBELET_PACE, two_pods(a, &network));
    probe
        .expect_only(Cause::SubnetFileMissing, SUBNET_FILE)
        .expect_mention("open /run/flannel/subnet.env: ENOENT")
        .expect_mention("billing/api-0");
    probe.expect_state(Check::Setup, State::Failed);
    a.write(SUBNET_FILE, LEASE);
    probe.expect_state(Check::Setup, State::Ok);
}

#[test]
fn flanneld_without_a_lease_is_found_though_no_plugin_runs() {
    let lab = one_node();
    let a = lab.node(1);
    let _flanneld = a.impersonate("overlayd");
    let probe = a.serve_with(&["--flanneld-names", "overlayd"]);
    probe
        .expect_only(Cause::SubnetFileMissing, SUBNET_FILE)
        .expect_mention("overlayd (pid");
    a.write(SUBNET_FILE, "FLANNEL_NETWORK=10.244.0.0/16\n");
    expect_words(&probe, Cause::SubnetFileMissing, "lacks FLANNEL_SUBNET");
}

#[test]
fn each_file_that_the_runtime_would_reject_is_named() {
    let lab = one_node();
    let a = lab.node(1);
    let _kubelet = a.impersonate("kubelet");
    let probe = a.serve();
    probe.expect_only(Cause::CniConfigMissing, "/etc/cni/net.d");
    probe.expect_state(Check::Setup, State::Failed);
    a.install_cni("bridge", RANGE);
    for (make, fault) in [
        ("mkfifo $f", "is not a regular file"),
        ("truncate -s 1T $f", "is larger than"),
        ("ln -s $f $f", "is a loop of links"),
        ("echo '{\"name\": ' >$f", "is not valid JSON"),
    ] {
        a.sh(format!("f=/etc/cni/net.d/00-first.conf; rm -f $f; {make}"));
        expect_words(
            &probe,
            Cause::CniConfigMissing,
            &format!("00-first.conf {fault}"),
        );
    }
    a.sh("rm /etc/cni/net.d/00-first.conf");
    probe.expect_clear();
}

#[test]
fn containerd_is_judged_by_its_own_folders_and_needs_loopback() {
    let lab = one_node();
    let a = lab.node(1);
    a.install_cni("bridge", RANGE);
    a.sh(format!("cp -a {CNI_BIN} /opt/plugins; rm /opt/plugins/loopback; mkdir /opt/networks; mv {CNI_CONFIG} /opt/networks"));
    a.write("/etc/containerd/config.toml", "[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/opt/plugins'\nconf_dir = '/opt/networks'");
    let _services = ["kubelet", "containerd"].map(|name| a.impersonate(name));
    let probe = a.serve();
    probe
        .expect_only(Cause::CniBinaryMissing, "loopback")
        .expect_mention("/opt/plugins");
    a.sh(format!("cp -a {CNI_BIN}/loopback /opt/plugins"));
    probe.expect_clear();
}

#[test]
fn a_missing_delegate_is_one_finding_with_the_calls_that_it_fails() {
    let lab = one_node();
    let a = lab.node(1);
    let network = a.install_cni("bridge", RANGE);
    a.sh(format!("mv {CNI_BIN}/host-local /opt"));
    let probe = a.serve();
    let _kubelet = keep_trying(two_pods(a, &network));
    probe
        .expect_only(Cause::CniBinaryMissing, "host-local")
        .expect_mention("billing/api-0");
    a.sh(format!("mv /opt/host-local {CNI_BIN}"));
    probe.expect_state(Check::Setup, State::Ok);
}

#[test]
fn flags_name_other_folders_and_links_stay_inside_the_host_root() {
    let lab = one_node();
    let a = lab.node(1);
    a.write(
        "/opt/host/srv/networks/a.json",
        r#"{"name": "n", "type": "bridge"}"#,
    );
    a.install_cni("bridge", RANGE);
    a.sh(format!("ln -s {CNI_BIN}/bridge /opt/host/srv/bridge"));
    let _kubelet = a.impersonate("node-agent");
    let flags = "--host-root /opt/host --kubelet-names node-agent --cni-conf-dirs /none,/srv/networks --cni-bin-dirs /srv";
    let probe = a.serve_with(&flags.split(' ').collect::<Vec<_>>());
    let finding = probe.expect_only(Cause::CniBinaryMissing, "bridge");
    finding.expect_mention(" /srv/bridge is a link that leads nowhere");
}
