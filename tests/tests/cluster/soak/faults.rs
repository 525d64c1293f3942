//! The faults that can strike a worker, each with its repair.

use netvitals_lab::Cause::{self, *};
use netvitals_lab::kube::{Cluster, KubeNode};
use netvitals_lab::{Check, Fault, SUBNET_FILE};

pub struct Strike {
    pub check: Check,
    /// What the struck node must name.
    pub cause: Cause,
    /// What other nodes may see of it.
    pub from_outside: &'static [Cause],
    pub apply: fn(&Cluster, &KubeNode) -> Fault,
}

pub const STRIKES: [Strike; 7] = [
    Strike {
        check: Check::Routing,
        cause: TunnelBlocked,
        from_outside: &[TunnelBlocked],
        apply: |cluster, node| drop_tunnel_packets(cluster, node, ""),
    },
    Strike {
        check: Check::Services,
        cause: ServiceRulesMissing,
        from_outside: &[],
        apply: |_, node| {
            node.fault(
                "kill -STOP $(pidof kube-proxy); iptables-save -t nat >/run/nat; iptables -t nat -F KUBE-SERVICES",
                "iptables-restore </run/nat; kill -CONT $(pidof kube-proxy)",
            )
        },
    },
    Strike {
        check: Check::Routing,
        cause: MtuBlackhole,
        from_outside: &[MtuBlackhole],
        apply: |cluster, node| drop_tunnel_packets(cluster, node, "ip length gt 1400"),
    },
    Strike {
        check: Check::Setup,
        cause: SubnetFileMissing,
        from_outside: &[],
        apply: |_, node| {
            node.fault(
                format!("mv {SUBNET_FILE} /run/hidden"),
                format!("mv /run/hidden {SUBNET_FILE}"),
            )
        },
    },
    Strike {
        check: Check::Routing,
        cause: ForwardingDisabled,
        from_outside: &[PodTrafficBlocked],
        // The bridge plugin would set `ip_forward` again with the next pod.
        apply: |_, node| node.sysctl("ipv4/conf/flannel.1/forwarding", 0),
    },
    Strike {
        check: Check::Routing,
        cause: LocalFirewall,
        from_outside: &[TunnelBlocked],
        apply: |_, node| node.firewall("input", "udp dport 8472 drop"),
    },
    Strike {
        check: Check::Routing,
        cause: FdbMissing,
        from_outside: &[TunnelBlocked],
        apply: |cluster, node| {
            let host = cluster.control_plane().address();
            let entry = node.sh(format!(
                "bridge fdb show dev flannel.1 | grep 'dst {host} '"
            ));
            let mac = entry.split(' ').next().expect("a first word");
            node.fault(
                format!("bridge fdb del {mac} dev flannel.1 self"),
                format!("bridge fdb replace {mac} dev flannel.1 dst {host} self permanent"),
            )
        },
    },
];

fn drop_tunnel_packets(cluster: &Cluster, node: &KubeNode, test: &str) -> Fault {
    let rule = format!("ip daddr {} udp dport 8472 {test} drop", node.address());
    cluster.router().firewall("forward", rule)
}
