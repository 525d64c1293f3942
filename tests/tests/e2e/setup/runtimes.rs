//! Files and folders as each runtime takes them. The runtimes are only processes of their names.

use netvitals_lab::{CNI_CONFIG, Cause, Check, Outcome, State};
use serde_json::json;

use super::*;

fn start(node: &Node, runtime: &str) -> [Process; 2] {
    ["kubelet", runtime].map(|name| node.impersonate(name))
}

fn write_list(node: &Node, file: &str, plugin: Value) {
    let list = json!({"cniVersion": "1.0.0", "name": "other", "plugins": [plugin]});
    node.write(&format!("/etc/cni/net.d/{file}"), list.to_string());
}

fn bridge(subnet: &str) -> Value {
    json!({"type": "bridge", "ipam": {"type": "host-local", "subnet": subnet}})
}

#[test]
fn file_that_libcni_rejects_is_named_with_its_field() {
    let lab = one_node();
    let node = lab.node(1);
    let network = node.install_cni("bridge", RANGE);
    let _running = start(node, "containerd");
    let probe = node.serve();
    assert!(node.cni(&network, "first").cycle());
    probe.expect_state(Check::Setup, State::Ok);
    write_list(
        node,
        "10-lab.conflist",
        json!({"type": "portmap", "capabilities": {"portMappings": "true"}}),
    );
    probe
        .expect_only(Cause::CniConfigMissing, CNI_CONFIG)
        .expect_mention("portMappings");
    node.install_cni("bridge", RANGE);
    probe.expect_clear();
}

#[test]
fn plugin_that_cannot_be_executed_is_named_with_the_reason() {
    let lab = one_node();
    let node = lab.node(1);
    node.install_cni("bridge", RANGE);
    let _running = start(node, "containerd");
    let probe = node.serve();
    let restore = format!("ln -sf /run/lab/plugins/bridge {CNI_BIN}");
    for (damage, reason) in [
        (
            "echo '<html>404</html>' >bridge",
            "neither a program nor a script",
        ),
        (
            "head -c 500000 /run/lab/plugins/bridge >bridge",
            "cut short",
        ),
        (
            "mkdir /opt/data; mount -t tmpfs -o noexec data /opt/data; cp /run/lab/plugins/bridge /opt/data; ln -s /opt/data/bridge .",
            "noexec",
        ),
    ] {
        let fault = node.fault(
            format!("cd {CNI_BIN}; rm bridge; {damage}; chmod +x bridge"),
            &restore,
        );
        probe
            .expect_only(Cause::CniBinaryMissing, "bridge")
            .expect_mention(reason);
        fault.repair();
        probe.expect_clear();
    }
}

#[test]
fn sample_network_that_sorts_first_is_named() {
    let lab = one_node();
    let node = lab.node(1);
    node.install_flannel_cni();
    node.write_subnet_file();
    let _running = start(node, "containerd");
    let probe = node.serve();
    write_list(node, "10-containerd-net.conflist", bridge("10.88.0.0/16"));
    probe
        .expect_only(
            Cause::CniWrongNetwork,
            "/etc/cni/net.d/10-containerd-net.conflist",
        )
        .expect_mention("10.88.")
        .expect_mention(CNI_CONFIG);
    probe.expect_state(Check::Setup, State::Failed);
    node.sh("rm /etc/cni/net.d/10-containerd-net.conflist");
    probe.expect_clear();
}

#[test]
fn what_may_well_sort_first_is_healthy() {
    let lab = Lab::without_overlay(Layout::FLANNEL, 3);
    let [multus, own_range, leftover] = lab.nodes();
    for node in [multus, own_range] {
        node.install_flannel_cni();
        node.write_subnet_file();
    }
    multus.write_executable(&format!("{CNI_BIN}/multus"), "#!/bin/sh\n");
    write_list(multus, "00-multus.conflist", json!({"type": "multus"}));
    write_list(
        own_range,
        "05-own.conflist",
        bridge(&own_range.vtep().blocks[0].to_string()),
    );
    leftover.install_cni("bridge", RANGE);
    write_list(leftover, "20-calico.conflist", json!({"type": "calico"}));
    let watched =
        [multus, own_range, leftover].map(|node| (start(node, "containerd"), node.serve()));
    watched[0].1.stays_quiet();
    for (_, probe) in &watched {
        assert_eq!(probe.report().causes(), []);
    }
}

#[test]
fn plugins_where_containerd_does_not_look_are_missing() {
    let lab = one_node();
    let node = lab.node(1);
    node.install_cni("bridge", RANGE);
    node.sh(format!(
        "mkdir -p /var/lib/cni; mv {CNI_BIN} /var/lib/cni/bin"
    ));
    node.write("/etc/containerd/config.toml", "version = 2\n");
    let _running = start(node, "containerd");
    node.serve()
        .expect_only(Cause::CniBinaryMissing, "bridge")
        .expect_mention(CNI_BIN)
        .expect_mention("/var/lib/cni/bin");
}

#[test]
fn what_a_runtime_passes_over_is_healthy() {
    let lab = Lab::without_overlay(Layout::FLANNEL, 4);
    let [containerd, cri_o, podman, agentless] = lab.nodes();
    let [.., network] = [containerd, cri_o, podman].map(|node| node.install_cni("bridge", RANGE));
    let ignored = "[plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = '/etc/cni/own'\n";
    containerd.write("/etc/containerd/config.toml", ignored);
    write_list(cri_o, "05-old.conflist", json!({"type": "gone"}));
    podman.sh("mkdir /opt/podman; ln -s /run/lab/plugins/loopback /opt/podman");
    let _running = [
        start(containerd, "containerd"),
        start(cri_o, "crio"),
        start(podman, "crio"),
    ];
    let _server = agentless.impersonate("k3s-server");
    let probes = [containerd, cri_o, podman, agentless].map(|node| node.serve());
    let mut call = plugin(&podman.cni(&network, "web"), "loopback");
    (call.namespace, call.folder) = ("web".into(), "/opt/podman".into());
    assert!(call.cycle());
    probes[0].stays_quiet();
    for probe in &probes {
        assert_eq!(probe.report().causes(), []);
    }
}

#[test]
fn settings_as_people_type_them_are_understood_or_refused() {
    let lab = one_node();
    let node = lab.node(1);
    node.install_cni("bridge", RANGE);
    let _kubelet = node.impersonate("kubelet");
    let check = |flags: &[&str]| -> Outcome {
        node.run_netvitals(
            &[
                &[
                    "check",
                    "--duration",
                    "3s\r",
                    "--hold",
                    "1s",
                    "--boot-grace",
                    "0s",
                ],
                flags,
            ]
            .concat(),
        )
    };
    let understood = check(&[
        "--cni-bin-dirs=/opt/none:/opt/cni/bin\r",
        "--cni-conf-dirs=/etc/none, /etc/cni/net.d ,",
        "--etcd-ports=2379, 2380",
        "--active=OFF",
        "--output=JSON",
    ]);
    assert_eq!(understood.json::<Value>()["findings"], json!([]));
    let refused = check(&["--cni-bin-dirs=/opt/none /opt/cni/bin"]);
    assert_eq!(refused.code(), Some(2));
    assert!(refused.stderr.contains("commas"), "{refused:?}");
}
