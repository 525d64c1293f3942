//! The causes that the node's files show, and their look-alikes.

use super::*;
use crate::checks::setup::state::{
    Config, Endpoint, Files, HostProcess, Network, SubnetReading, SubnetState, UnusableProgram,
};
use crate::contract::report::Cause::{
    CniBinaryMissing, CniConfigMissing, CniFailing, SubnetFileMissing,
};
use crate::contract::report::State::{Degraded, Failed, Unknown};

const NO_LEASE: &str = "open /run/flannel/subnet.env: no such file or directory";

pub(super) fn host_process(name: &str) -> HostProcess {
    HostProcess {
        name: name.into(),
        pid: 9,
        started: Moment::BOOT,
    }
}

pub(super) fn absent() -> Config {
    Config::Absent {
        folder: "/etc/cni/net.d".into(),
        ignored: vec!["/etc/cni/net.d/a.bak".into()],
    }
}

/// A healthy node: a kubelet, and a chain of `net` (which runs `host-local`) and `portmap`.
fn healthy() -> Survey {
    let network = Network {
        file: "/etc/cni/net.d/a.conflist".into(),
        plugins: vec!["net".into(), "portmap".into()],
        delegates: vec!["host-local".into()],
        ..Network::default()
    };
    let endpoint = Endpoint {
        socket: "/run/cri.sock".into(),
        is_stated: true,
    };
    Survey {
        kubelet: Some((host_process("kubelet"), endpoint)),
        files: Some(Files {
            shadowed: None,
            config: Config::Valid(network),
            unusable_programs: Vec::new(),
            subnet_file: None,
        }),
        program_folders: vec!["/cni".into()],
        ..Survey::default()
    }
}

fn files(survey: &mut Survey) -> &mut Files {
    survey.files.as_mut().unwrap()
}

fn spoil_subnet_file(survey: &mut Survey, on_host: SubnetState) {
    files(survey).subnet_file = Some(SubnetReading {
        path: "/run/flannel/subnet.env".into(),
        on_host,
        in_flanneld: None,
    });
}

fn invalid() -> SubnetState {
    SubnetState::Invalid("is at fault".into())
}

impl Node {
    /// A node that is healthy except for `change`.
    pub(super) fn with(change: impl FnOnce(&mut Survey)) -> Self {
        let mut node = Self::new();
        node.survey = healthy();
        node.change(change);
        node
    }

    pub(super) fn with_config(config: Config) -> Self {
        Self::with(|it| files(it).config = config)
    }

    pub(super) fn without_lease() -> Self {
        Self::with(|it| spoil_subnet_file(it, invalid()))
    }

    fn without_program(name: &str) -> Self {
        Self::with(|it| lose_program(it, name))
    }

    pub(super) fn repair_files(&mut self) {
        self.change(|it| it.files = healthy().files);
    }
}

fn lose_program(survey: &mut Survey, name: &str) {
    files(survey).unusable_programs = vec![UnusableProgram {
        elsewhere: None,
        name: name.into(),
        broken: None,
    }];
}

#[test]
fn valid_files_alone_do_not_show_that_pods_can_start() {
    let mut node = Node::with(|_| {});
    node.wait(60);
    node.expect_never_alarmed(Unknown);
}

#[test]
fn a_missing_lease_hides_the_failures_that_it_causes_even_after_its_repair() {
    let mut node = Node::without_lease();
    node.keep_failing(&["a", "b"], "vague", 3);
    node.expect(
        SubnetFileMissing,
        Failed,
        &["is at fault", "is not running", "a, b"],
    );
    node.repair_files();
    node.wait(30);
    assert_eq!(node.history, [None, Some(SubnetFileMissing), None]);
}

#[test]
fn a_bad_subnet_file_is_a_fault_if_only_flanneld_runs() {
    let mut node = Node::with(|it| {
        spoil_subnet_file(it, invalid());
        (it.kubelet, it.flanneld) = (None, Some(host_process("flanneld")));
        files(it).config = absent();
    });
    node.wait(15);
    node.expect(
        SubnetFileMissing,
        Failed,
        &["flanneld (pid 9) has been running"],
    );
}

#[test]
fn a_quoted_lease_is_a_fault_before_any_pod_meets_it() {
    let mut node = Node::with(|it| spoil_subnet_file(it, SubnetState::Quoted { line: 2 }));
    node.wait(20);
    node.expect(SubnetFileMissing, Failed, &["quotes or spaces"]);
    node.keep_failing(
        &["a"],
        "loadFlannelSubnetEnv failed: invalid CIDR address",
        2,
    );
    node.expect(
        SubnetFileMissing,
        Failed,
        &["quotes or spaces around the value on line 2"],
    );
}

#[test]
fn a_better_cause_keeps_the_start_of_the_finding() {
    let mut node = Node::with(|_| {});
    node.keep_failing(&["a", "b"], "vague", 3);
    let since = node.findings[0].since;
    node.change(|it| spoil_subnet_file(it, invalid()));
    node.keep_failing(&["a", "b"], NO_LEASE, 2);
    assert_eq!(
        node.history,
        [None, Some(CniFailing), Some(SubnetFileMissing)]
    );
    assert_eq!(node.findings[0].since, since);
}

#[test]
fn no_configuration_is_a_fault_once_the_kubelet_has_had_its_grace() {
    let now = Node::new().now;
    let mut node = Node::with(|it| {
        files(it).config = absent();
        it.kubelet.as_mut().unwrap().0.started = now;
    });
    node.wait(119);
    node.expect_never_alarmed(Unknown);
    node.wait(1);
    assert_eq!(
        node.expect(CniConfigMissing, Failed, &["a.bak"]).subject,
        "/etc/cni/net.d"
    );
}

#[test]
fn a_runtime_that_calls_plugins_has_a_configuration_somewhere() {
    let mut node = Node::with_config(absent());
    node.keep_failing(&["a"], "Unauthorized", 3);
    node.expect(CniFailing, Degraded, &[]);
    node.wait(600);
    assert_eq!(node.history, [None, Some(CniFailing), None]);
    assert!(node.notes[0].contains("--cni-conf-dirs"));
}

#[test]
fn a_host_without_a_kubelet_needs_no_files_until_its_calls_keep_failing() {
    let mut node = Node::with(|it| {
        lose_program(it, "host-local");
        it.kubelet = None;
    });
    node.fail_pod("a", "vague");
    node.wait(100);
    node.expect_never_alarmed(Unknown);
    node.keep_failing(&["a"], "vague", 2);
    node.expect(CniBinaryMissing, Failed, &["host-local is not in /cni"]);
}

#[test]
fn a_rejected_file_is_named_with_its_fault() {
    let invalid = Config::Invalid {
        file: "/etc/cni/net.d/0.conf".into(),
        fault: "is empty".into(),
    };
    let mut node = Node::with_config(invalid);
    node.wait(15);
    node.expect(CniConfigMissing, Failed, &["0.conf is empty"]);
}

#[test]
fn files_that_cannot_be_read_blind_the_check() {
    let mut node = Node::with_config(Config::Unreadable("EIO".into()));
    node.start_pod("a");
    node.wait(30);
    node.expect_never_alarmed(Unknown);
}

#[test]
fn a_success_disproves_only_the_absence_of_what_it_ran() {
    for (missing, is_disproved) in [
        ("net", true),
        ("host-local", true),
        ("portmap", false),
        ("loopback", false),
    ] {
        let mut node = Node::without_program(missing);
        node.start_pod("a");
        node.wait(20);
        if is_disproved {
            node.expect_never_alarmed(State::Ok);
        } else {
            assert_eq!(node.expect(CniBinaryMissing, Failed, &[]).subject, missing);
        }
    }
}

#[test]
fn a_leftover_network_that_no_pod_uses_is_no_fault() {
    let mut node = Node::without_program("net");
    node.succeed(Verb::Add, "cilium-cni", "a");
    node.wait(30);
    node.expect_never_alarmed(State::Ok);
}
