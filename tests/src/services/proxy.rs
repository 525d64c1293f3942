//! Writes Services in the shapes that each kind of proxy gives them.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use crate::Node;
use crate::bpf::{Map, MapKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    IptablesNft,
    IptablesLegacy,
    /// With a chain for each endpoint.
    Nftables,
    /// With the endpoints in a map, as later releases have them.
    NftablesMaps,
    /// It needs a guest's kernel.
    Ipvs,
    /// Only the maps are Cilium's. A table that no code knows does the translating.
    Cilium,
}

#[derive(Clone, Debug)]
pub struct Service {
    pub name: &'static str,
    pub address: SocketAddr,
    pub is_udp: bool,
    pub endpoints: Vec<SocketAddr>,
    pub node_port: Option<u16>,
}

pub(super) fn nft_family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "ip6" } else { "ip" }
}

impl Service {
    pub fn tcp(
        name: &'static str,
        address: impl Into<SocketAddr>,
        endpoints: Vec<SocketAddr>,
    ) -> Self {
        Self {
            name,
            address: address.into(),
            is_udp: false,
            endpoints,
            node_port: None,
        }
    }

    fn protocol(&self) -> &'static str {
        if self.is_udp { "udp" } else { "tcp" }
    }
}

impl Backend {
    pub fn write(self, node: &Node, services: &[&Service]) {
        let family = nft_family(node.pod_address());
        match self {
            Self::IptablesNft | Self::IptablesLegacy => node.feed(
                &format!("{}-restore", self.iptables(node)),
                iptables(services).as_bytes(),
            ),
            Self::Nftables | Self::NftablesMaps => node.feed(
                "nft -f -",
                nftables("kube-proxy", family, services, self == Self::NftablesMaps).as_bytes(),
            ),
            Self::Ipvs => node.sh(ipvs(services)),
            Self::Cilium => {
                pin_as_cilium(node, services);
                node.feed(
                    "nft -f -",
                    nftables("datapath", family, services, true).as_bytes(),
                )
            }
        };
    }

    /// Removes every rule, and leaves what the usual commands leave.
    pub fn flush(self, node: &Node) {
        node.sh(match self {
            Self::IptablesNft | Self::IptablesLegacy => {
                format!("{} -t nat -F", self.iptables(node))
            }
            Self::Nftables | Self::NftablesMaps => format!(
                "nft delete table {} kube-proxy",
                nft_family(node.pod_address())
            ),
            Self::Ipvs => "ipvsadm --clear".into(),
            Self::Cilium => panic!("Cilium has no rules to flush"),
        });
    }

    pub fn iptables(self, node: &Node) -> String {
        let backend = if self == Self::IptablesLegacy {
            "legacy"
        } else {
            "nft"
        };
        format!("{}tables-{backend}", nft_family(node.pod_address()))
    }
}

fn iptables(services: &[&Service]) -> String {
    let (mut chains, mut nat, mut filter) = (String::new(), String::new(), String::new());
    for (number, service) in services.iter().enumerate() {
        let (name, protocol, chain) = (
            service.name,
            service.protocol(),
            format!("KUBE-SVC-{number}"),
        );
        let matches = format!(
            "-d {} -p {protocol} --dport {} -m comment --comment",
            service.address.ip(),
            service.address.port()
        );
        if service.endpoints.is_empty() {
            let _ = writeln!(
                filter,
                "-A KUBE-SERVICES {matches} \"{name}:main has no endpoints\" -j REJECT"
            );
            continue;
        }
        let _ = writeln!(chains, ":{chain} -");
        let _ = writeln!(
            nat,
            "-A KUBE-SERVICES {matches} \"{name}:main cluster IP\" -j {chain}"
        );
        for target in ["KUBE-MARK-MASQ", &chain] {
            let _ = service.node_port.map(|port| {
                writeln!(
                    nat,
                    "-A KUBE-NODEPORTS -p {protocol} --dport {port} -j {target}"
                )
            });
        }
        for (at, endpoint) in service.endpoints.iter().enumerate() {
            let (own, share) = (
                format!("KUBE-SEP-{number}-{at}"),
                1.0 / (service.endpoints.len() - at) as f64,
            );
            let chance = if share < 1.0 {
                format!("-m statistic --mode random --probability {share}")
            } else {
                String::new()
            };
            let _ = writeln!(chains, ":{own} -");
            let _ = writeln!(
                nat,
                "-A {chain} {chance} -j {own}\n-A {own} -s {} -j KUBE-MARK-MASQ",
                endpoint.ip()
            );
            let _ = writeln!(
                nat,
                "-A {own} -p {protocol} -j DNAT --to-destination {endpoint}"
            );
        }
    }
    format!(
        "*nat\n:KUBE-SERVICES -\n:KUBE-NODEPORTS -\n:KUBE-MARK-MASQ -\n{chains}\
         -A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES\n\
         -A KUBE-MARK-MASQ -j MARK --or-mark 0x4000\n-A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE\n\
         {nat}-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS\nCOMMIT\n\
         *filter\n:KUBE-SERVICES -\n-A FORWARD -m conntrack --ctstate NEW -j KUBE-SERVICES\n\
         -A OUTPUT -m conntrack --ctstate NEW -j KUBE-SERVICES\n{filter}COMMIT\n"
    )
}

fn nftables(table: &str, family: &str, services: &[&Service], has_maps: bool) -> String {
    let (mut chains, mut served, mut empty, mut hairpins) =
        (String::new(), String::new(), String::new(), String::new());
    for (number, service) in services.iter().enumerate() {
        let (protocol, count) = (service.protocol(), service.endpoints.len());
        let key = format!(
            "{} . {protocol} . {}",
            service.address.ip(),
            service.address.port()
        );
        if count == 0 {
            let _ = writeln!(
                empty,
                "add element {family} {table} no-endpoint-services {{ {key} comment \"{}:main\" : goto reject-chain }}",
                service.name
            );
            continue;
        }
        let chain = format!("service-H{number}-{}/{protocol}/main", service.name);
        let mut choices = Vec::new();
        for (at, endpoint) in service.endpoints.iter().enumerate() {
            let own = format!("endpoint-H{number}-{at}");
            let _ = writeln!(
                chains,
                "chain {own} {{ meta l4proto {protocol} dnat to {endpoint}; }}"
            );
            let _ = write!(
                hairpins,
                "{family} saddr {0} {family} daddr {0} masquerade; ",
                endpoint.ip()
            );
            choices.push(if has_maps {
                format!("{at} : {} . {}", endpoint.ip(), endpoint.port())
            } else {
                format!("{at} : goto {own}")
            });
        }
        let (choice, choices) = (format!("numgen random mod {count}"), choices.join(", "));
        let rule = match has_maps {
            true => format!(
                "meta l4proto {protocol} dnat {family} addr . port to {choice} map {{ {choices} }}"
            ),
            false => format!("{choice} vmap {{ {choices} }}"),
        };
        let _ = writeln!(chains, "chain {chain} {{ {rule}; }}");
        let _ = writeln!(
            served,
            "add element {family} {table} service-ips {{ {key} : goto {chain} }}"
        );
    }
    let address_type = if family == "ip" {
        "ipv4_addr"
    } else {
        "ipv6_addr"
    };
    let (map, key) = (
        format!("{{ type {address_type} . inet_proto . inet_service : verdict; }}"),
        format!("{family} daddr . meta l4proto . th dport"),
    );
    format!(
        "add table {family} {table}\ndelete table {family} {table}\ntable {family} {table} {{
            map service-ips {map}
            map no-endpoint-services {map}
            {chains}
            chain reject-chain {{ reject; }}
            chain services {{ {key} vmap @service-ips; }}
            chain service-endpoints-check {{ {key} vmap @no-endpoint-services; }}
            chain nat-prerouting {{ type nat hook prerouting priority -100; jump services; }}
            chain nat-output {{ type nat hook output priority -100; jump services; }}
            chain nat-postrouting {{ type nat hook postrouting priority 100; {hairpins}}}
            chain filter-forward {{ type filter hook forward priority -110; ct state new jump service-endpoints-check; }}
        }}\n{served}{empty}"
    )
}

fn ipvs(services: &[&Service]) -> String {
    let mut script = "ip link add kube-ipvs0 type dummy || :; ipvsadm --clear; echo 1 >/proc/sys/net/ipv4/vs/conntrack\n".to_owned();
    for service in services {
        let server = format!("--{}-service {}", service.protocol(), service.address);
        let _ = writeln!(
            script,
            "ip address replace {} dev kube-ipvs0; ipvsadm -A {server} -s rr",
            service.address.ip()
        );
        for endpoint in &service.endpoints {
            let _ = writeln!(script, "ipvsadm -a {server} -r {endpoint} --masquerading");
        }
    }
    script
}

/// For IPv4, and once for each node.
fn pin_as_cilium(node: &Node, services: &[&Service]) {
    let slots = Map::pinned(node, "cilium_lb4_services_v2", MapKind::Hash, 12, 12);
    let backends = Map::pinned(node, "cilium_lb4_backends_v3", MapKind::Hash, 4, 12);
    let start = |address: SocketAddr| match address {
        SocketAddr::V4(it) => [&it.ip().octets()[..], &it.port().to_be_bytes()].concat(),
        SocketAddr::V6(_) => panic!("these maps are for IPv4"),
    };
    let mut id = 0u32;
    for service in services {
        let protocol = if service.is_udp { 17 } else { 6 };
        let key = |slot: u16| {
            [
                &start(service.address)[..],
                &slot.to_ne_bytes(),
                &[protocol, 0, 0, 0],
            ]
            .concat()
        };
        slots.insert(
            &key(0),
            &[
                &[0; 4][..],
                &(service.endpoints.len() as u16).to_ne_bytes(),
                &[0; 6],
            ]
            .concat(),
        );
        for (slot, endpoint) in (1..).zip(&service.endpoints) {
            id += 1;
            slots.insert(&key(slot), &[&id.to_ne_bytes()[..], &[0; 8]].concat());
            backends.insert(
                &id.to_ne_bytes(),
                &[&start(*endpoint)[..], &[protocol, 0, 0, 0, 0, 0]].concat(),
            );
        }
    }
}
