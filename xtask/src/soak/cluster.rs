//! A busy cluster, whose first node is watched.

use std::time::Duration;

use netvitals_lab::{CNI_CONFIG, Etcd, Lab, Process, Repeat, repeat};

/// The watched node, three peers that faults may involve, and a control plane.
pub const NODES: u16 = 5;

pub struct Cluster<'a> {
    pub lab: &'a Lab,
    _workload: Vec<Repeat>,
    _kubelet: Process,
    pub etcd: Etcd,
}

impl<'a> Cluster<'a> {
    /// Starts traffic in both directions, pod churn, and an etcd client.
    pub fn start(lab: &'a Lab) -> Self {
        let [node, b, c, d, control_plane] = lab.nodes();
        let etcd = control_plane.start_etcd(2379);
        node.write_subnet_file();
        let network = node.install_flannel_cni();
        assert!(node.cni(&network, "first").cycle(), "a pod starts");

        let mut workload = node.chatter(&[b, c, d]);
        workload.extend([b, c, d].into_iter().flat_map(|peer| peer.chatter(&[node])));
        let (runtime, mut pods) = (node.clone(), (0..).map(|number| format!("job-{number}")));
        workload.push(repeat(Duration::from_secs(1), move || {
            // A runtime that has no configuration calls no plugin.
            let pod = pods.next().filter(|_| runtime.path(CNI_CONFIG).exists());
            pod.map(|pod| runtime.cni(&network, &pod).cycle())
        }));
        let (client, endpoint) = (node.clone(), etcd.endpoint);
        workload.push(repeat(Duration::from_millis(500), move || {
            client.connect(endpoint)
        }));
        Self {
            lab,
            _workload: workload,
            _kubelet: node.impersonate("kubelet"),
            etcd,
        }
    }
}
