//! The faults that can strike a cluster's first node, each with its repair.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use netvitals_lab::{
    CNI_BIN, CNI_CONFIG, Cause, Family, Fault, Finding, Lab, Node, Overlay, SUBNET_FILE, Style,
    Subject, Transport, packet, repeat, wait_until,
};

use super::cluster::Cluster;

const IPAM_FOLDER: &str = "/var/lib/cni/networks/lab";

pub type Repair<'a> = Box<dyn FnOnce() + 'a>;
type Strike = for<'a> fn(&Target<'a>) -> (Subject, Repair<'a>);

struct Target<'a> {
    lab: &'a Lab,
    node: &'a Node,
    peer: &'a Node,
    etcd: SocketAddr,
    narrow_mtu: u16,
}

const STRIKES: [(Cause, Strike); 37] = [
    (Cause::DeviceMissing, |&Target { node, .. }| {
        node.delete_device();
        (node.device().into(), Box::new(|| node.create_device()))
    }),
    (Cause::DeviceDown, |&Target { node, .. }| {
        let Overlay { device, .. } = node.overlay();
        // An IPv6 address goes with the link.
        let up = format!(
            "ip link set {device} up; ip address replace {} dev {device}",
            node.vtep().address
        );
        let down = node.fault(format!("ip link set {device} down"), up);
        (device.into(), undo_and_program(down, node))
    }),
    (Cause::ForwardingDisabled, |&Target { node, .. }| {
        let sysctl = match node.overlay().family {
            // The bridge plugin would set `ip_forward` again with the next pod.
            Family::V4 => node.sysctl(&format!("ipv4/conf/{}/forwarding", node.device()), 0),
            Family::V6 => node.disable_forwarding(),
        };
        (Subject::Any, undo(sysctl))
    }),
    (Cause::LocalFirewall, |&Target { node, .. }| {
        let rule = node.firewall("input", format!("{} drop", node.tunnel_packets()));
        (Subject::Any, undo(rule))
    }),
    (Cause::VtepMacMismatch, |&Target { node, .. }| {
        let set = |mac: &str| format!("ip link set {} address {mac}", node.device());
        let change = node.fault(set("3e:d1:9c:04:77:b2"), set(&node.vtep().mac.to_string()));
        node.program_all();
        (Subject::Any, undo_and_program(change, node))
    }),
    (Cause::ForwardDropped, |it| {
        let policy = it.node.firewall("forward", "policy drop");
        (Subject::Any, undo(policy))
    }),
    (Cause::VtepAddressWrong, |&Target { node, peer, .. }| {
        let (mac, device, ours) = (peer.vtep().mac, node.device(), node.address());
        node.sh(format!(
            "bridge fdb replace {mac} dev {device} dst {ours} self permanent"
        ));
        (Subject::Any, program(node))
    }),
    (Cause::CidrOverlap, |&Target { node, peer, .. }| {
        let route = node.add_route(format!("blackhole {}", peer.address()));
        (peer.into(), undo(route))
    }),
    (Cause::RpFilter, |&Target { node, peer, .. }| {
        let strict = node.sysctl(&format!("ipv4/conf/{}/rp_filter", node.device()), 1);
        let detour = node.add_route(format!("{} via {}", peer.pod_address(), node.gateway()));
        let repair = || [detour, strict].into_iter().for_each(Fault::repair);
        (peer.into(), Box::new(repair))
    }),
    (Cause::RouteMissing, |&Target { node, peer, .. }| {
        node.remove_route(peer);
        (peer.into(), program(node))
    }),
    (Cause::RouteDiverted, |&Target { node, peer, .. }| {
        let route = node.add_route(format!("blackhole {}", peer.pod_address()));
        (Subject::Any, undo(route))
    }),
    (Cause::NeighborMissing, |&Target { node, peer, .. }| {
        node.remove_neighbor(peer);
        (peer.into(), program(node))
    }),
    (Cause::FdbMissing, |&Target { node, peer, .. }| {
        node.remove_fdb_entry(peer);
        (peer.into(), program(node))
    }),
    (Cause::VniMismatch, |&Target { peer, .. }| {
        let ours = peer.overlay();
        let remake = move |vni| {
            peer.delete_device();
            peer.create_device_as(Overlay { vni, ..ours }, "");
        };
        remake(ours.vni + 1);
        (peer.into(), Box::new(move || remake(ours.vni)))
    }),
    (Cause::PeerPortClosed, |&Target { peer, .. }| {
        peer.delete_device();
        (peer.into(), Box::new(|| peer.create_device()))
    }),
    (Cause::ChecksumErrors, |&Target { node, peer, .. }| {
        let Overlay { vni, port, .. } = node.overlay();
        let corrupt = packet::udp(port, 0x1234, &packet::vxlan(vni, &[0; 200]));
        let (sender, ours) = (peer.clone(), node.address());
        let stream = repeat(Duration::from_millis(100), move || {
            sender.send_raw_udp(ours, &corrupt)
        });
        (peer.into(), Box::new(|| drop(stream)))
    }),
    (Cause::PeerUnreachable, |&Target { lab, peer, .. }| {
        (peer.into(), undo(lab.unplug(peer)))
    }),
    (Cause::TunnelBlocked, |&Target { lab, peer, .. }| {
        (peer.into(), undo(lab.block_tunnel_to(peer)))
    }),
    (Cause::TunnelTcpBlocked, |&Target { lab, peer, .. }| {
        (peer.into(), undo(lab.block_tunnelled_tcp_to(peer)))
    }),
    (Cause::PodTrafficBlocked, |&Target { lab, peer, .. }| {
        // Calico's blocks behind a filter look like blocks without pods.
        let fault = match peer.number() % 2 == 0 || peer.overlay().style == Style::Calico {
            _ if peer.overlay().transport != Transport::Direct => peer.disable_forwarding(),
            true => lab.check_addresses_of(peer),
            false => lab.block_pod_ranges_of(peer),
        };
        (peer.into(), undo(fault))
    }),
    (Cause::MtuBlackhole, |it| {
        let hop = it.lab.narrow_path_to(it.peer, it.narrow_mtu);
        (it.peer.into(), undo(hop))
    }),
    (Cause::PacketLoss, |&Target { lab, peer, .. }| {
        let packets = peer.with_pods_as_destination();
        let a_third = format!("{packets} numgen random mod 3 == 0");
        (peer.into(), undo(lab.drop_in_transit(a_third)))
    }),
    (Cause::PodRangeMismatch, |it| {
        edit_subnet_file(it.node, "NETWORK=10", "NETWORK=11")
    }),
    (Cause::PodLinkBroken, |&Target { node, peer, .. }| {
        let link = node.pod_link();
        let fault = match node.overlay().style {
            Style::Calico if node.overlay().family == Family::V4 && peer.number() % 2 == 0 => {
                node.sysctl(&format!("ipv4/conf/{link}/forwarding"), 0)
            }
            Style::Calico => {
                let route = format!("{} dev {link}", node.pod_address());
                node.fault(
                    format!("ip route del {route}"),
                    format!("ip route add {route}"),
                )
            }
            _ => node.fault(
                format!("ip link set {link} nomaster"),
                format!("ip link set {link} master pods"),
            ),
        };
        (Subject::Any, undo(fault))
    }),
    (Cause::ForwardDropped, |&Target { node, peer, .. }| {
        let queries = node.pod().stream_udp((peer.pod_address(), 53));
        let policy = node.firewall("forward", "policy drop; meta l4proto != udp accept");
        (Subject::Any, undo_and_stop(policy, queries))
    }),
    (Cause::PodConnectionsFail, |&Target { node, .. }| {
        // Another node has this node's range, and the Service's pods.
        let elsewhere = [40, 41, 42].map(|it| {
            node.vtep().blocks[0]
                .hosts()
                .nth(it)
                .expect("a range has that many")
        });
        let family = if elsewhere[0].is_ipv6() { "ip6" } else { "ip" };
        let service = node.fault(
            format!(
                "nft 'table {family} services {{ chain portals {{ type nat hook prerouting priority dstnat;
                     udp dport 5353 dnat to {}; }}; }}'",
                elsewhere[0]
            ),
            format!("nft delete table {family} services"),
        );
        let queries = node.pod().stream_udp((node.gateway(), 5353));
        let clients = [elsewhere[1], elsewhere[2]].map(|address| {
            let pod = node.pod().clone();
            repeat(Duration::from_millis(100), move || {
                pod.connect((address, 80))
            })
        });
        (Subject::Any, undo_and_stop(service, (queries, clients)))
    }),
    (Cause::MasqueradeMissing, |it| {
        edit_subnet_file(it.node, "IPMASQ=false", "IPMASQ=true")
    }),
    (Cause::PodPacketsDropped, |&Target { node, .. }| {
        let block = format!(
            "ip xfrm policy add dst {} dir fwd action block",
            node.pod_address()
        );
        (
            Subject::Any,
            undo(node.fault(block, "ip xfrm policy flush")),
        )
    }),
    (Cause::SubnetFileMissing, |it| {
        (SUBNET_FILE.into(), hide(it.node, SUBNET_FILE))
    }),
    (Cause::CniConfigMissing, |it| {
        (Subject::Any, hide(it.node, CNI_CONFIG))
    }),
    (Cause::CniBinaryMissing, |it| {
        let delegate = format!("{CNI_BIN}/host-local");
        ("host-local".into(), hide(it.node, &delegate))
    }),
    (Cause::IpamExhausted, |it| {
        let leak = it.node.fault(
            format!(
                "cd {IPAM_FOLDER}
                 flock lock sh -c 'for n in $(seq 2 254); do echo gone >192.168.77.$n; done'"
            ),
            format!("cd {IPAM_FOLDER}; flock lock sh -c 'rm -f 192.168.77.*'"),
        );
        (Subject::Any, undo(leak))
    }),
    (Cause::CniStalled, |it| {
        let lock = format!("{IPAM_FOLDER}/lock");
        let holder = it
            .node
            .spawn(&["flock", &lock, "sh", "-c", "echo held; sleep 600"]);
        wait_until("the lock is held", || !holder.stdout().is_empty());
        (Subject::Any, Box::new(|| drop(holder)))
    }),
    (Cause::CniFailing, |it| {
        let stale_address = it.node.fault(
            "ip address add 192.168.78.1/24 dev cni0; ip address del 192.168.77.1/24 dev cni0",
            "ip address del 192.168.78.1/24 dev cni0",
        );
        (Subject::Any, undo(stale_address))
    }),
    (Cause::EtcdUnroutable, |it| {
        refuse_etcd(it, "reject with icmpx type admin-prohibited")
    }),
    (Cause::EtcdRefused, |it| {
        refuse_etcd(it, "reject with tcp reset")
    }),
    (Cause::EtcdTimeout, |it| refuse_etcd(it, "drop")),
];

fn undo<'a>(fault: Fault) -> Repair<'a> {
    Box::new(|| fault.repair())
}

fn undo_and_stop<'a>(fault: Fault, traffic: impl Sized + 'a) -> Repair<'a> {
    Box::new(|| {
        drop(traffic);
        fault.repair();
    })
}

fn program(node: &Node) -> Repair<'_> {
    Box::new(|| node.program_all())
}

/// For a fault whose repair makes the kernel flush the device's entries.
fn undo_and_program(fault: Fault, node: &Node) -> Repair<'_> {
    Box::new(|| {
        fault.repair();
        node.program_all();
    })
}

fn hide<'a>(node: &Node, path: &str) -> Repair<'a> {
    undo(node.fault(
        format!("mv {path} /opt/hidden"),
        format!("mv /opt/hidden {path}"),
    ))
}

fn edit_subnet_file<'a>(node: &Node, from: &str, to: &str) -> (Subject, Repair<'a>) {
    let edit = |from, to| format!("sed -i s/{from}/{to}/ {SUBNET_FILE}");
    (
        Subject::Any,
        undo(node.fault(edit(from, to), edit(to, from))),
    )
}

fn refuse_etcd<'a>(target: &Target<'a>, verdict: &str) -> (Subject, Repair<'a>) {
    let rule = format!("tcp dport {} {verdict}", target.etcd.port());
    let rule = target.lab.router().firewall("forward", rule);
    (target.etcd.into(), undo(rule))
}

/// Whether this fault exists on such an overlay.
fn can_strike(cause: Cause, overlay: Overlay) -> bool {
    let is_direct = overlay.transport == Transport::Direct;
    match cause {
        // These need a tunnel. With one link for all peers, no packet arrives on the wrong one.
        Cause::DeviceMissing
        | Cause::DeviceDown
        | Cause::LocalFirewall
        | Cause::VtepMacMismatch
        | Cause::VtepAddressWrong
        | Cause::RpFilter
        | Cause::NeighborMissing
        | Cause::FdbMissing
        | Cause::VniMismatch
        | Cause::PeerPortClosed
        | Cause::ChecksumErrors
        | Cause::TunnelBlocked
        | Cause::TunnelTcpBlocked
            if is_direct =>
        {
            false
        }
        Cause::RpFilter => overlay.family == Family::V4,
        Cause::PodRangeMismatch | Cause::MasqueradeMissing => {
            (overlay.style, overlay.family) == (Style::Flannel, Family::V4)
        }
        // It has no FDB, needs no neighbor, takes every VNI, and does not look at MACs.
        Cause::FdbMissing
        | Cause::VtepAddressWrong
        | Cause::NeighborMissing
        | Cause::VniMismatch
        | Cause::VtepMacMismatch => overlay.style != Style::FlowBased,
        _ => true,
    }
}

/// The one finding that a fault should give.
pub struct Injected {
    pub cause: Cause,
    subject: Subject,
}

impl Injected {
    pub fn explains(&self, finding: &Finding) -> bool {
        finding.cause == self.cause && self.subject.matches(&finding.subject)
    }

    /// Whether `routing` must not read `ok` during it. Loss takes longer to measure than an outage.
    pub fn cuts_pods_off(&self) -> bool {
        let is_partial = matches!(self.cause, Cause::ChecksumErrors | Cause::PacketLoss);
        self.cause <= Cause::PodPacketsDropped && !is_partial
    }

    /// Some repairs write the tables again one by one, and a verdict in between is right to name
    /// the one that is still missing.
    pub fn explains_amid_repair(&self, finding: &Finding) -> bool {
        use Cause::*;
        let rewrites_tables = matches!(self.cause, DeviceMissing | DeviceDown | VtepMacMismatch);
        let is_about_a_table = matches!(finding.cause, RouteMissing | NeighborMissing | FdbMissing);
        self.explains(finding) || (rewrites_tables && is_about_a_table)
    }
}

/// Deals every fault once, in a shuffled order, before it deals any again.
#[derive(Default)]
pub struct Deck(Vec<(Cause, Strike)>);

impl Deck {
    /// The next fault, and one time in three also a fault on the way to another peer.
    pub fn strike<'a>(
        &mut self,
        cluster: &Cluster<'a>,
        rng: &mut Rng,
    ) -> Vec<(Injected, Repair<'a>)> {
        let (lab, node) = (cluster.lab, cluster.lab.node(1));
        let on_the_way = match node.overlay().transport {
            Transport::Direct => [Cause::PeerUnreachable, Cause::PodTrafficBlocked],
            _ => [Cause::PeerUnreachable, Cause::TunnelBlocked],
        };
        if self.0.is_empty() {
            self.0.extend(STRIKES);
            self.0
                .retain(|&(cause, _)| can_strike(cause, node.overlay()));
            rng.shuffle(&mut self.0);
        }
        let first = self.0.pop().expect("some fault strikes any overlay");
        let second = on_the_way.get(rng.usize(..3 * on_the_way.len()));
        let second = STRIKES.into_iter().find(|(cause, _)| Some(cause) == second);
        let mut peers = [2, 3, 4];
        rng.shuffle(&mut peers);
        let strike = |((cause, strike), peer): ((Cause, Strike), u16)| {
            let (subject, repair) = strike(&Target {
                lab,
                node,
                peer: lab.node(peer),
                etcd: cluster.etcd.endpoint,
                narrow_mtu: rng.u16(1300..1500),
            });
            (Injected { cause, subject }, repair)
        };
        [first]
            .into_iter()
            .chain(second)
            .zip(peers)
            .map(strike)
            .collect()
    }
}
