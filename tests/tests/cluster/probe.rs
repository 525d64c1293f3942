//! One node's netvitals, in the three ways that users see it: `kubectl exec`, /metrics and the Node.

use std::process::Command;

use netvitals_lab::kube::{Cluster, KubeNode};
use netvitals_lab::{Cause, Check, Finding, Metrics, Outcome, Process, Report, State, http};
use serde_json::Value;

const PORT: u16 = 19480;

pub struct Probe<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a KubeNode,
}

impl<'a> Probe<'a> {
    /// Waits until the daemon runs on `node`.
    pub fn on(cluster: &'a Cluster, node: &'a KubeNode) -> Self {
        let probe = Self { cluster, node };
        node.wait_until("netvitals runs", || {
            probe.try_metrics().is_some() && !probe.pod().is_empty()
        });
        probe
    }

    fn pod(&self) -> String {
        let on_node = format!("spec.nodeName={},status.phase=Running", self.node.name());
        let pods = self.cluster.kubectl(&[
            "get",
            "pods",
            "--namespace=kube-system",
            "--selector=app.kubernetes.io/name=netvitals",
            &format!("--field-selector={on_node}"),
            "--output=name",
        ]);
        pods.lines().next().unwrap_or_default().into()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.cluster.client("kubectl");
        command
            .args(["exec", "--namespace=kube-system", &self.pod()])
            .args(["--", "netvitals"])
            .args(arguments);
        command
    }

    pub fn exec(&self, arguments: &[&str]) -> Outcome {
        Process::spawn(&mut self.command(arguments)).wait()
    }

    fn try_metrics(&self) -> Option<Metrics> {
        let address = (self.node.address(), PORT).into();
        let page = http::get(self.cluster.router(), address, "/metrics").ok()?;
        Some(Metrics(page.body))
    }

    pub fn metric(&self, selector: &str) -> f64 {
        self.try_metrics().expect("the daemon runs").sum(selector)
    }

    /// The daemon's report, as a client on the node reads it.
    pub fn report(&self) -> Report {
        let page = http::get(self.node, ([127, 0, 0, 1], PORT).into(), "/findings");
        serde_json::from_str(&page.expect("the daemon runs").body).expect("a report")
    }

    pub fn state(&self, check: Check) -> State {
        self.report().checks[&check]
    }

    pub fn wait_for_state(&self, check: Check, state: State) {
        let series = format!("netvitals_status{{check=\"{check}\",state=\"{state}\"}}");
        self.node
            .wait_until(&series, || self.metric(&series) == 1.0);
    }

    /// Waits until the metrics show `cause` as the one finding of `check`.
    pub fn wait_for_finding(&self, check: Check, cause: Cause, state: State) {
        let series = format!("netvitals_finding{{cause=\"{cause}\"}}");
        let all = format!("netvitals_finding{{check=\"{check}\"}}");
        self.node.wait_until(&format!("only {series}"), || {
            self.metric(&series) == 1.0 && self.metric(&all) == 1.0
        });
        self.wait_for_state(check, state);
    }

    /// Waits for the finding, and then requires it of `netvitals check` with no flag but the format.
    #[track_caller]
    pub fn expect(&self, check: Check, cause: Cause, state: State) -> Finding {
        self.wait_for_finding(check, cause, state);
        let outcome = self.exec(&["check", "--output=json"]);
        assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
        let mut report: Report = outcome.json();
        report.findings.retain(|finding| finding.check == check);
        assert_eq!(
            (report.causes(), report.checks[&check]),
            (vec![cause], state),
            "{report:#?}"
        );
        report.findings.remove(0)
    }

    pub fn wait_until_clear(&self, check: Check) {
        let series = format!("netvitals_finding{{check=\"{check}\"}}");
        self.node
            .wait_until(&format!("no {series}"), || self.metric(&series) == 0.0);
    }

    pub fn object(&self) -> Value {
        self.cluster
            .get(&format!("/api/v1/nodes/{}", self.node.name()))
    }

    /// Null if the Node lacks it.
    pub fn condition(&self, kind: &str) -> Value {
        let node = self.object();
        let mut conditions = items(&node["status"]["conditions"]);
        let found = conditions.find(|condition| condition["type"] == kind);
        found.cloned().unwrap_or_default()
    }

    pub fn is_tainted(&self) -> bool {
        items(&self.object()["spec"]["taints"]).any(|taint| taint["key"] == "netvitals/failed")
    }

    /// Waits until the condition is true with this reason, and the node is tainted.
    pub fn expect_taint(&self, kind: &str, reason: &str) {
        self.node.wait_until(&format!("{kind}: {reason}"), || {
            let condition = self.condition(kind);
            condition["status"] == "True" && condition["reason"] == reason && self.is_tainted()
        });
    }

    pub fn expect_no_taint(&self, kind: &str) {
        self.node.wait_until(&format!("{kind} has ended"), || {
            self.condition(kind)["status"] != "True" && !self.is_tainted()
        });
    }

    /// Each of netvitals' Events about the Node, as `Reason message`.
    pub fn events(&self) -> Vec<String> {
        let list = self.cluster.get(&format!(
            "/api/v1/namespaces/default/events?fieldSelector=source=netvitals,involvedObject.name={}",
            self.node.name()
        ));
        let words = |event: &Value, field| event[field].as_str().unwrap_or_default().to_owned();
        let events = items(&list["items"]);
        events
            .map(|event| format!("{} {}", words(event, "reason"), words(event, "message")))
            .collect()
    }

    pub fn expect_event(&self, start: &str) {
        self.node.wait_until(&format!("the Event {start}"), || {
            self.events().iter().any(|event| event.starts_with(start))
        });
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
