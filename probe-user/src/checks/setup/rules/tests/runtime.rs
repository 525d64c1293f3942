//! What the runtime says, and restarts of the runtime and the kubelet.

use super::files::{absent, host_process};
use super::*;
use crate::checks::setup::state::{Answer, Endpoint};
use crate::contract::report::Cause::{
    CniConfigMissing, CniFailing, NetworkNotReady, RuntimeDown, SubnetFileMissing,
};
use crate::contract::report::State::{Failed, Unknown};

fn gone() -> Answer {
    Answer::Unreachable("does not exist".into())
}

fn no_network() -> Answer {
    Answer::NetworkNotReady("cni plugin not initialized".into())
}

impl Node {
    /// A node that runs containerd, and has started a pod.
    fn working() -> Self {
        let mut node = Self::with(|it| it.runtimes = vec![host_process("containerd")]);
        node.start_pod("a");
        node.wait(5);
        node
    }

    /// The runtime gives the same answer every five seconds.
    fn runtime_answers(&mut self, answer: &Answer, is_stated: bool, seconds: u32) {
        for _ in 0..seconds / 5 {
            let socket = "/run/cri.sock".into();
            let endpoint = Endpoint { socket, is_stated };
            self.give(Input::Runtime(endpoint, answer.clone()));
            self.wait(5);
        }
    }

    fn restart_kubelet(&mut self, seconds: u32) {
        let (mut kubelet, endpoint) = self.survey.kubelet.clone().unwrap();
        self.change(|it| it.kubelet = None);
        self.wait(seconds);
        kubelet.started = self.now;
        self.change(|it| it.kubelet = Some((kubelet, endpoint)));
    }
}

#[test]
fn a_runtime_that_is_gone_or_silent_fails_the_node_until_it_answers() {
    for (answer, words) in [(gone(), "does not exist"), (Answer::Silent, "not answer")] {
        let mut node = Node::working();
        node.runtime_answers(&answer, true, 20);
        let finding = node.expect(RuntimeDown, Failed, &["/run/cri.sock", words]);
        assert_eq!(finding.subject, "containerd");
        node.runtime_answers(&Answer::Ready, true, 5);
        assert_eq!((node.findings.len(), node.state), (0, State::Ok));
    }
}

#[test]
fn a_restart_of_the_runtime_is_no_fault() {
    let mut node = Node::working();
    node.runtime_answers(&gone(), true, 10);
    node.runtime_answers(&Answer::Ready, true, 30);
    node.expect_never_alarmed(State::Ok);
}

#[test]
fn a_guessed_socket_counts_only_once_it_has_answered() {
    let mut node = Node::working();
    node.runtime_answers(&gone(), false, 60);
    node.expect_never_alarmed(State::Ok);
    node.runtime_answers(&Answer::Ready, false, 5);
    node.runtime_answers(&gone(), false, 20);
    node.expect(RuntimeDown, Failed, &[]);
}

#[test]
fn a_runtime_that_refuses_the_question_is_a_note() {
    let mut node = Node::working();
    node.runtime_answers(&Answer::Refused("unknown service".into()), true, 60);
    node.expect_never_alarmed(State::Ok);
    assert!(node.notes[0].contains("unknown service"));
}

#[test]
fn a_runtime_that_cannot_be_asked_is_down_when_its_process_ends() {
    let mut node = Node::working();
    node.change(|it| it.runtimes.clear());
    node.wait(15);
    node.expect(RuntimeDown, Failed, &["containerd (pid 9) is gone"]);
}

#[test]
fn a_runtime_without_a_network_is_believed_despite_valid_files() {
    let mut node = Node::working();
    node.runtime_answers(&no_network(), true, 20);
    node.expect(NetworkNotReady, Failed, &["not initialized", "a.conflist"]);
}

#[test]
fn a_pod_that_starts_shows_that_another_runtime_was_asked() {
    let mut node = Node::working();
    node.runtime_answers(&no_network(), false, 5);
    node.start_pod("b");
    node.runtime_answers(&no_network(), false, 60);
    node.expect_never_alarmed(State::Ok);
}

#[test]
fn a_missing_file_explains_the_runtimes_answer_even_just_after_its_repair() {
    let mut node = Node::with_config(absent());
    node.runtime_answers(&no_network(), true, 60);
    node.repair_files();
    node.runtime_answers(&no_network(), true, 5);
    node.runtime_answers(&Answer::Ready, true, 20);
    assert_eq!(node.history, [None, Some(CniConfigMissing), None]);
}

#[test]
fn a_restart_of_the_kubelet_closes_no_finding() {
    let mut node = Node::without_lease();
    node.wait(20);
    node.restart_kubelet(10);
    node.wait(200);
    assert_eq!(node.history, [None, Some(SubnetFileMissing)]);

    let mut node = Node::working();
    node.keep_failing(&["b"], "Unauthorized", 3);
    node.restart_kubelet(30);
    node.wait(10);
    node.keep_failing(&["b"], "Unauthorized", 3);
    assert_eq!(node.history, [None, Some(CniFailing)]);
}

#[test]
fn a_restart_of_the_kubelet_brings_no_new_grace() {
    let mut node = Node::working();
    node.restart_kubelet(10);
    node.runtime_answers(&gone(), true, 20);
    node.expect(RuntimeDown, Failed, &[]);
}

#[test]
fn a_node_that_is_being_shut_down_is_neither_ok_nor_at_fault() {
    let mut node = Node::working();
    node.change(|it| (it.kubelet, it.runtimes) = (None, Vec::new()));
    node.runtime_answers(&gone(), true, 60);
    node.expect_never_alarmed(Unknown);
    assert!(node.summary.starts_with("the kubelet ended"));
}
