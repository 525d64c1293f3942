//! Faults that know their own repair.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Family, Host, Lab, Node, Transport};

/// A change to a host. It stays until [`Self::repair`], even if this is dropped.
pub struct Fault {
    host: Host,
    repair: String,
}

impl Fault {
    #[track_caller]
    pub fn repair(self) {
        self.host.sh(&self.repair);
    }
}

impl Host {
    /// Runs the script `damage` now, and `repair` when asked.
    #[track_caller]
    pub fn fault(&self, damage: impl AsRef<str>, repair: impl Into<String>) -> Fault {
        self.sh(damage);
        Fault {
            host: self.clone(),
            repair: repair.into(),
        }
    }

    /// Adds nftables `rules`, separated by semicolons, at a hook such as `input` or `forward`.
    #[track_caller]
    pub fn firewall(&self, hook: &str, rules: impl AsRef<str>) -> Fault {
        self.filter("inet", hook, rules.as_ref())
    }

    #[track_caller]
    fn filter(&self, family: &str, hook: &str, rules: &str) -> Fault {
        static TABLES: AtomicU32 = AtomicU32::new(0);
        let table = format!("{family} fault{}", TABLES.fetch_add(1, Ordering::Relaxed));
        let chain = format!("type filter hook {hook} priority filter; {rules};");
        self.fault(
            format!("nft 'table {table} {{ chain rules {{ {chain} }}; }}'"),
            format!("nft delete table {table}"),
        )
    }

    /// Sets the file `name` under /proc/sys/net, which belongs to this host alone.
    #[track_caller]
    pub fn sysctl(&self, name: &str, value: u32) -> Fault {
        let path = format!("/proc/sys/net/{name}");
        let before = self.sh(format!("cat {path}"));
        self.fault(
            format!("echo {value} >{path}"),
            format!("echo {} >{path}", before.trim()),
        )
    }

    /// Adds a route, written as for `ip route add`.
    #[track_caller]
    pub fn add_route(&self, route: impl AsRef<str>) -> Fault {
        let route = route.as_ref();
        self.fault(
            format!("ip route add {route}"),
            format!("ip route del {route}"),
        )
    }
}

impl Node {
    /// An nftables match for packets from this host.
    pub fn as_source(&self) -> String {
        format!("{} saddr {}", self.nft_family(), self.address())
    }

    /// An nftables match for packets to this host.
    pub fn as_destination(&self) -> String {
        format!("{} daddr {}", self.nft_family(), self.address())
    }

    /// An nftables match for this overlay's tunnel packets.
    pub fn tunnel_packets(&self) -> String {
        match self.overlay().transport {
            Transport::Ipip => "meta l4proto 4".into(),
            Transport::Direct => panic!("direct routes have no tunnel"),
            _ => format!("udp dport {}", self.overlay().port),
        }
    }

    /// An nftables match for packets to this host, and for those that reach its pods with no tunnel.
    pub fn with_pods_as_destination(&self) -> String {
        let (family, address) = (self.nft_family(), self.address());
        format!("{family} daddr {{ {address}, {} }}", self.nft_blocks())
    }

    fn nft_blocks(&self) -> String {
        Vec::from_iter(self.vtep().blocks.iter().map(ToString::to_string)).join(", ")
    }

    pub fn disable_forwarding(&self) -> Fault {
        match self.overlay().family {
            Family::V4 => self.sysctl("ipv4/ip_forward", 0),
            Family::V6 => self.sysctl("ipv6/conf/all/forwarding", 0),
        }
    }

    fn nft_family(&self) -> &'static str {
        match self.overlay().family {
            Family::V4 => "ip",
            Family::V6 => "ip6",
        }
    }
}

impl Lab {
    /// The network drops tunnel packets on their way to `node`.
    pub fn block_tunnel_to(&self, node: &Node) -> Fault {
        self.drop_in_transit(format!(
            "{} {}",
            node.as_destination(),
            node.tunnel_packets()
        ))
    }

    /// The network drops tunnel packets to `node` that carry TCP.
    pub fn block_tunnelled_tcp_to(&self, node: &Node) -> Fault {
        // UDP, VXLAN and Ethernet headers take 30 bytes, the last two being the inner EtherType.
        let (ethertype, protocol_at) = match node.overlay().family {
            Family::V4 => (0x0800, 30 + 9),
            Family::V6 => (0x86dd, 30 + 6),
        };
        self.drop_in_transit(format!(
            "{} {} @th,{},16 {ethertype} @th,{},8 6",
            node.as_destination(),
            node.tunnel_packets(),
            28 * 8,
            protocol_at * 8
        ))
    }

    /// Nothing reaches `node` or leaves it, as if it had lost power.
    pub fn unplug(&self, node: &Node) -> Fault {
        let port = format!("node{}", node.number());
        if node.layout.rack_size == 1 {
            // The second uplink of a node, if it has one, is on the port `node2-2`.
            return self.drop_in_transit(format!(
                r#"iifname {port} drop; oifname {port} drop; iifname "{port}-*" drop; oifname "{port}-*""#
            ));
        }
        self.router().fault(
            format!("ip link set {port} down"),
            format!("ip link set {port} up"),
        )
    }

    /// The switch admits no pod's address on the port of `node`, as a cloud's source and
    /// destination check does.
    pub fn check_addresses_of(&self, node: &Node) -> Fault {
        let (port, family, pods) = (node.number(), node.nft_family(), node.overlay().pods());
        let rules = format!(
            "iifname node{port} {family} saddr {pods} drop; oifname node{port} {family} daddr {pods} drop"
        );
        self.router().filter("bridge", "forward", &rules)
    }

    /// The network drops packets for the pods of `node`, unless a tunnel hides their addresses.
    pub fn block_pod_ranges_of(&self, node: &Node) -> Fault {
        let (family, blocks) = (node.nft_family(), node.nft_blocks());
        self.drop_in_transit(format!("{family} daddr {{ {blocks} }}"))
    }

    /// A hop on the way to `node` silently drops packets longer than `mtu`.
    pub fn narrow_path_to(&self, node: &Node, mtu: u16) -> Fault {
        // A veth would carry 64 KiB segments whole, and the rule would drop them at any `mtu`.
        for sender in self.all_nodes() {
            sender.sh("ethtool --offload ens5 tx off gso off");
        }
        let packets = node.with_pods_as_destination();
        self.drop_in_transit(format!("{packets} meta length > {mtu}"))
    }

    /// The network drops the packets that the nftables expression `packets` matches.
    pub fn drop_in_transit(&self, packets: impl AsRef<str>) -> Fault {
        self.router()
            .firewall("forward", format!("{} drop", packets.as_ref()))
    }
}
