//! Deployments whose pods the scheduler may put on one node only.

use netvitals_lab::kube::{Cluster, KubeNode, POD_IMAGE};
use serde_json::{Value, json};

use crate::probe::items;

pub struct Deployment<'a> {
    cluster: &'a Cluster,
    node: &'a KubeNode,
    namespace: String,
}

impl<'a> Deployment<'a> {
    /// Its namespace is `tenant`, a dash and the node's name. Its pods answer TCP on port 80.
    pub fn start(cluster: &'a Cluster, node: &'a KubeNode, tenant: &str, replicas: u8) -> Self {
        let namespace = format!("{tenant}-{}", node.name());
        let labels = json!({"app": "web"});
        let pod = json!({
            "nodeSelector": {"kubernetes.io/hostname": node.name()},
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "web", "image": POD_IMAGE, "command": ["httpd", "-f"]}],
        });
        cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": namespace},
             "spec": {"selector": labels, "ports": [{"port": 80}]}},
            {"apiVersion": "apps/v1", "kind": "Deployment",
             "metadata": {"name": "web", "namespace": namespace},
             "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            }},
        ]}));
        Self {
            cluster,
            node,
            namespace,
        }
    }

    fn kubectl(&self, arguments: &[&str]) -> Option<String> {
        let place = ["--namespace", &self.namespace];
        self.cluster.try_kubectl(&[&place, arguments].concat())
    }

    fn object(&self, group: &str, kind: &str) -> Value {
        let namespace = &self.namespace;
        self.cluster
            .get(&format!("{group}/namespaces/{namespace}/{kind}"))
    }

    pub fn scale(&self, replicas: u8) {
        self.kubectl(&["scale", "deployment/web", &format!("--replicas={replicas}")])
            .expect("the Deployment exists");
    }

    /// Replaces every pod.
    pub fn restart(&self) {
        self.kubectl(&["rollout", "restart", "deployment/web"])
            .expect("the Deployment exists");
    }

    /// Starts a pod that keeps fetching a large file from `other`, by the name of its Service.
    pub fn keep_fetching_from(&self, other: &Self) {
        let url = format!(
            "http://web.{}.svc.cluster.local./bin/busybox",
            other.namespace
        );
        // Debian's busybox crashes on wget's own -T.
        let script = format!("while :; do timeout 2 wget -q -O/dev/null {url}; sleep 0.1; done");
        self.cluster.apply(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "client", "namespace": self.namespace},
            "spec": {
                "nodeName": self.node.name(),
                "containers": [{"name": "client", "image": POD_IMAGE, "command": ["sh", "-c", script]}],
            },
        }));
    }

    pub fn wait_until_running(&self, replicas: usize) {
        self.node.wait_until("the pods run", || {
            let pods = self.object("/api/v1", "pods");
            let phases = Vec::from_iter(items(&pods["items"]).map(|pod| &pod["status"]["phase"]));
            phases == vec!["Running"; replicas]
        });
    }

    /// Each pod's `NAMESPACE/NAME` and address.
    pub fn pods(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().expect("the pod runs").to_owned();
        let pods = self.object("/api/v1", "pods");
        Vec::from_iter(items(&pods["items"]).map(|pod| {
            let name = format!("{}/{}", self.namespace, text(&pod["metadata"]["name"]));
            (name, text(&pod["status"]["podIP"]))
        }))
    }

    /// Whether one of these pods can connect to the Service of `other`.
    pub fn reaches(&self, other: &Self) -> bool {
        let service = other.object("/api/v1", "services/web");
        let address = service["spec"]["clusterIP"].as_str().expect("an address");
        let connect = ["exec", "deployment/web", "--", "nc", "-w2", address, "80"];
        self.kubectl(&[&connect[..], &["-e", "true"]].concat())
            .is_some()
    }
}
