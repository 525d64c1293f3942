//! `netvitals why` on one node.

mod drops;
mod names;
mod networks;
mod other_commands;
mod usage;
mod watching;

use std::fmt::Display;
use std::net::SocketAddr;

use netvitals_lab::{ECHO_PORT, Host, Lab, Node, Outcome, PATIENCE, Process, eventually};
use serde_json::Value;

use crate::deploy::cgroup::Cgroup;
use crate::layouts::on_layouts;

const HOST_ROOT: &str = "--host-root=/run/host";
const SERVICE: &str = "10.96.8.14:5432";

struct Explanation {
    code: Option<i32>,
    json: Value,
}

fn echo_of(node: &Node) -> SocketAddr {
    (node.pod_address(), ECHO_PORT).into()
}

fn start(node: &Node, words: &[&str]) -> Process {
    let mut command = node.netvitals(&["why", "--node-name", &node.name()]);
    Process::spawn(command.args(words))
}

/// Follows a connection from the node's pod.
#[track_caller]
fn why(node: &Node, destination: impl Display, flags: &[&str]) -> Explanation {
    let (pid, destination) = (node.pod().pid().to_string(), destination.to_string());
    let words = [&["--pid", &pid, &destination, "--output=json"], flags].concat();
    Explanation::of(start(node, &words).wait())
}

#[track_caller]
fn until_watching(process: Process) -> Process {
    let is_watching = eventually(2 * PATIENCE, || process.stderr().contains("waiting for"));
    assert!(is_watching, "{}", process.stderr());
    process
}

/// The rules of kube-proxy's iptables mode, for one Service at [`SERVICE`].
fn add_service(node: &Node, iptables: &str, endpoint: SocketAddr) {
    node.sh(format!(
        "{iptables} -t nat -N KUBE-SERVICES; {iptables} -t nat -N KUBE-SVC-DB
         {iptables} -t nat -A PREROUTING -m comment --comment 'kubernetes service portals' -j KUBE-SERVICES
         {iptables} -t nat -A KUBE-SERVICES -d 10.96.8.14 -p tcp --dport 5432 \
             -m comment --comment 'shop/db:sql cluster IP' -j KUBE-SVC-DB
         {iptables} -t nat -A KUBE-SVC-DB -p tcp -j DNAT --to-destination {endpoint}"
    ));
}

/// A second pod on the node's bridge, and its address.
fn add_pod(node: &Node) -> (Host, SocketAddr) {
    let (pod, address) = (
        Host::sandbox(),
        node.vtep().blocks[0].hosts().nth(50).unwrap(),
    );
    node.sh(format!(
        "ip link add veth2 up master pods type veth peer eth0 netns {}",
        pod.pid()
    ));
    pod.sh(format!(
        "ip link set eth0 up; ip address add {address}/24 dev eth0"
    ));
    (pod, (address, ECHO_PORT).into())
}

/// Makes each host a pod of the namespace `shop`, as the kubelet does: with a folder of logs under
/// [`HOST_ROOT`], and a process in a control group.
fn name_pods(node: &Node, pods: &[(&str, &Host)]) -> (Vec<Process>, Cgroup) {
    let cgroup = Cgroup::new(node);
    let start = |(name, host): &(&str, &Host)| {
        let (process, uid) = (
            host.spawn(&["sleep", "600"]),
            format!("0f8fad5b-{}", host.pid()),
        );
        let group = format!("{}/pod{uid}/container", cgroup.folder);
        node.sh(format!(
            "mkdir -p {group} /run/host/var/log/pods/shop_{name}_{uid}; echo {} >{group}/cgroup.procs",
            process.pid()
        ));
        process
    };
    (pods.iter().map(start).collect(), cgroup)
}

impl Explanation {
    #[track_caller]
    fn of(outcome: Outcome) -> Self {
        assert!(!outcome.stdout.is_empty(), "{outcome:#?}");
        Self {
            code: outcome.code(),
            json: outcome.json(),
        }
    }

    /// Requires the outcome, the exit status that goes with it, and each of `words` in the summary.
    #[track_caller]
    fn expect(&self, outcome: &str, words: &[&dyn Display]) -> &Self {
        let json = &self.json;
        let code = match outcome {
            "accepted" => 0,
            "unknown" | "not_seen" => 2,
            _ => 1,
        };
        assert!(
            json["outcome"] == outcome && self.code == Some(code),
            "{json:#}"
        );
        assert_eq!(json["answered"], code == 0, "{json:#}");
        assert_eq!(json["next"].is_null(), code == 0, "{json:#}");
        words
            .iter()
            .fold(self, |_, word| self.expect_in("summary", word))
    }

    #[track_caller]
    fn expect_in(&self, field: &str, words: impl Display) -> &Self {
        let (json, words) = (&self.json, words.to_string());
        assert!(
            json[field].to_string().contains(&words),
            "no {words:?} in the {field} of {json:#}"
        );
        self
    }

    /// Requires that the steps mention these, in this order.
    #[track_caller]
    fn expect_steps(&self, words: &[&dyn Display]) -> &Self {
        let steps = self.json["steps"].to_string();
        let mut rest = steps.as_str();
        for word in words.iter().map(ToString::to_string) {
            let at = rest.find(&word);
            let at = at.unwrap_or_else(|| panic!("no {word:?} in its place in {:#}", self.json));
            rest = &rest[at + word.len()..];
        }
        self
    }
}
