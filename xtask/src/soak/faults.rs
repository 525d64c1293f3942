//! A busy cluster, and the faults that can strike its first node.

use std::time::Duration;

use fastrand::Rng;
use netvitals_lab::{
    Cause, Etcd, Fault, Finding, Lab, Repeat, SUBNET_FILE, Subject, repeat, wait_until,
};

const IPAM_LOCK: &str = "/var/lib/cni/networks/lab/lock";

pub struct Cluster<'a> {
    lab: &'a Lab,
    _workload: Vec<Repeat>,
    etcd: Etcd,
}

/// The one finding that a fault should give.
pub struct Injected {
    pub cause: Cause,
    subject: Subject,
}

pub type Repair<'a> = Box<dyn FnOnce() + 'a>;

impl Injected {
    pub fn explains(&self, finding: &Finding) -> bool {
        finding.cause == self.cause && self.subject.matches(&finding.subject)
    }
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
        let (kubelet, mut pods) = (node.clone(), (0..).map(|number| format!("job-{number}")));
        workload.push(repeat(Duration::from_secs(1), move || {
            pods.next().map(|pod| kubelet.cni(&network, &pod).cycle())
        }));
        let (client, endpoint) = (node.clone(), etcd.endpoint);
        workload.push(repeat(Duration::from_millis(500), move || {
            client.connect(endpoint)
        }));
        Self {
            lab,
            _workload: workload,
            etcd,
        }
    }

    pub fn inject(&self, rng: &mut Rng) -> (Injected, Repair<'a>) {
        let lab = self.lab;
        let (node, peer) = (lab.node(1), lab.node(rng.u16(2..=4)));
        let etcd = self.etcd.endpoint;
        let undo = |fault: Fault| -> Repair { Box::new(|| fault.repair()) };
        let reprogram: Repair = Box::new(|| node.program_all());

        let (cause, subject, repair): (Cause, Subject, Repair) = match rng.u8(0..16) {
            0 => (
                Cause::TunnelBlocked,
                peer.into(),
                undo(lab.block_tunnel_to(peer)),
            ),
            1 => (
                Cause::TunnelTcpBlocked,
                peer.into(),
                undo(lab.block_tunnelled_tcp_to(peer)),
            ),
            2 => (Cause::PeerUnreachable, peer.into(), undo(lab.unplug(peer))),
            3 => (
                Cause::MtuBlackhole,
                peer.into(),
                undo(lab.narrow_path_to(peer, rng.u16(1300..1500))),
            ),
            4 => {
                node.remove_route(peer);
                (Cause::RouteMissing, peer.into(), reprogram)
            }
            5 => {
                node.remove_neighbor(peer);
                (Cause::NeighborMissing, peer.into(), reprogram)
            }
            6 => {
                node.remove_fdb_entry(peer);
                (Cause::FdbMissing, peer.into(), reprogram)
            }
            7 => {
                peer.delete_device();
                (
                    Cause::PeerPortClosed,
                    peer.into(),
                    Box::new(|| peer.create_device()),
                )
            }
            8 => {
                let route = node.add_route(format!("blackhole {}", peer.address()));
                (Cause::CidrOverlap, peer.into(), undo(route))
            }
            9 => {
                node.delete_device();
                (
                    Cause::DeviceMissing,
                    node.device().into(),
                    Box::new(|| node.create_device()),
                )
            }
            10 => {
                let rule = node.firewall("input", format!("{} drop", node.tunnel_packets()));
                (Cause::LocalFirewall, Subject::Any, undo(rule))
            }
            11 => {
                let rule = node.firewall("forward", "policy drop");
                (Cause::ForwardDropped, Subject::Any, undo(rule))
            }
            12 => {
                node.sh(format!("rm {SUBNET_FILE}"));
                (
                    Cause::SubnetFileMissing,
                    Subject::Any,
                    Box::new(|| node.write_subnet_file()),
                )
            }
            13 => {
                let holder = node.spawn(&["flock", IPAM_LOCK, "sh", "-c", "echo held; sleep 600"]);
                wait_until("the lock is held", || !holder.stdout().is_empty());
                (Cause::CniStalled, Subject::Any, Box::new(|| drop(holder)))
            }
            14 => {
                let rule = lab
                    .router()
                    .firewall("forward", "tcp dport 2379 reject with tcp reset");
                (Cause::EtcdRefused, etcd.into(), undo(rule))
            }
            _ => (
                Cause::EtcdTimeout,
                etcd.into(),
                undo(lab.drop_in_transit("tcp dport 2379")),
            ),
        };
        (Injected { cause, subject }, repair)
    }
}
