//! The overlays whose agent writes a route, a neighbor and an FDB entry for each peer.

use std::fmt::Write;

use crate::layout::FIRST_SYNTHETIC;
use crate::networks::Plugin;
use crate::{Node, Overlay, Process, Style, Transport, Vtep};

/// The kernel's tables that lead a packet to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Neighbor,
    Fdb,
    Route,
}

impl Table {
    /// In the order in which flannel writes them.
    pub const ALL: [Self; 3] = [Self::Neighbor, Self::Fdb, Self::Route];
}

pub(crate) struct ThreeTables;

impl Plugin for ThreeTables {
    fn install(&self, node: &Node) {
        node.start_pod();
        // Only this file tells flannel's direct routes from static ones.
        if node.overlay().style == Style::Flannel && node.layout.rack_size > 1 {
            node.write_subnet_file();
        }
    }

    fn pod_link(&self) -> &'static str {
        "pod0"
    }

    fn create_device(&self, node: &Node) {
        node.create_device_as(node.overlay(), "");
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        node.edit("replace", &Table::ALL, peers);
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        node.edit("del", &Table::ALL, &[peer]);
    }

    fn remove_route(&self, node: &Node, peer: Vtep) {
        node.edit("del", &[Table::Route], &[peer]);
    }
}

impl Node {
    /// Makes the device with another VNI or port, or with `options` such as `index 9`.
    pub fn create_device_as(&self, overlay: Overlay, options: &str) {
        let Overlay {
            device,
            vni,
            port,
            style,
            ..
        } = overlay;
        let Vtep {
            underlay,
            address,
            mac,
            ..
        } = self.vtep();
        let kind = match (style, overlay.transport) {
            (_, Transport::Geneve) => "geneve external".into(),
            (Style::FlowBased, _) => "vxlan external nolearning".into(),
            _ => format!("vxlan id {vni} local {underlay} dev ens5 nolearning"),
        };
        let mtu = overlay.mtu();
        let mut commands = vec![
            format!(
                "link add {device} {options} address {mac} mtu {mtu} \
                 type {kind} dstport {port}"
            ),
            format!("address add {address} dev {device}"),
            format!("link set {device} up"),
        ];
        if style == Style::EarlyFlannel {
            commands.push(format!("route add {} dev {device}", overlay.pods()));
        }
        self.batch("ip", &commands);
        self.program_all();
        if style == Style::EarlyFlannel {
            self.start_miss_agent();
        }
    }

    pub fn add_entries(&self, peer: &Node, tables: &[Table]) {
        self.edit("replace", tables, &[self.vtep_of(peer.number())]);
    }

    pub fn remove_entries(&self, peer: &Node, tables: &[Table]) {
        self.edit("del", tables, &[self.vtep_of(peer.number())]);
    }

    pub fn remove_neighbor(&self, peer: &Node) {
        self.remove_entries(peer, &[Table::Neighbor]);
    }

    pub fn remove_fdb_entry(&self, peer: &Node) {
        self.remove_entries(peer, &[Table::Fdb]);
    }

    /// Answers the kernel's L3 misses with the MAC of the node that owns the address.
    pub fn start_miss_agent(&self) {
        let device = self.device();
        let mut owners = String::new();
        for Vtep { address, mac, .. } in self.peers() {
            let subnet = address.to_string();
            let _ = write!(
                owners,
                "miss:{}*) mac={mac};; ",
                subnet.trim_end_matches('0')
            );
        }
        self.sh(format!(
            "echo 3 >/proc/sys/net/ipv4/neigh/{device}/app_solicit"
        ));
        let script = format!(
            "ip -4 monitor neigh dev {device} | while read -r kind address _; do
                case $kind:$address in {owners} *) continue;; esac
                ip neigh replace $address lladdr $mac dev {device} nud reachable
            done"
        );
        self.set_miss_agent(Some(self.spawn(&["sh", "-c", &script])));
    }

    /// Ends the agent, and forgets what it answered.
    pub fn stop_miss_agent(&self) {
        self.set_miss_agent(None);
        self.sh(format!("ip neigh flush dev {}", self.device()));
    }

    fn set_miss_agent(&self, agent: Option<Process>) {
        *self.miss_agent.lock().expect("no panic holds this lock") = agent;
    }

    pub(crate) fn edit(&self, verb: &str, tables: &[Table], peers: &[Vtep]) {
        for &table in tables {
            let (tool, object) = match table {
                Table::Neighbor => ("ip", "neigh"),
                Table::Fdb => ("bridge", "fdb"),
                Table::Route => ("ip", "route"),
            };
            let commands: Vec<_> = peers
                .iter()
                .flat_map(|peer| self.entries(table, peer))
                .map(|entry| format!("{object} {verb} {entry}"))
                .collect();
            self.batch(tool, &commands);
        }
    }

    fn entries(&self, table: Table, peer: &Vtep) -> Vec<String> {
        let Overlay {
            device, vni, style, ..
        } = self.overlay();
        let Vtep {
            underlay,
            address,
            mac,
            blocks,
            ..
        } = peer;
        // The kernel's hash of a route leaves out its gateway, so thousands that differ in nothing
        // else take minutes to add.
        let metric = peer.number.saturating_sub(FIRST_SYNTHETIC);
        let routes = |path: String| {
            blocks
                .iter()
                .map(|block| format!("{block} metric {metric} {path}"))
                .collect()
        };
        let same_rack = self.shares_subnet_with(peer);
        match (table, style) {
            // Calico writes these for a peer that it reaches directly, and flannel does not.
            (Table::Neighbor | Table::Fdb, Style::Flannel) if same_rack => vec![],
            (Table::Neighbor | Table::Route, Style::EarlyFlannel)
            | (Table::Fdb, Style::FlowBased) => vec![],
            (Table::Neighbor, _) => {
                vec![format!("{address} lladdr {mac} dev {device} nud permanent")]
            }
            (Table::Fdb, _) => vec![format!("{mac} dev {device} dst {underlay} self permanent")],
            (Table::Route, _) if same_rack => routes(format!("via {underlay} dev ens5")),
            (Table::Route, Style::FlowBased) => routes(format!(
                "encap ip id {vni} dst {underlay} ttl 64 via {address} dev {device} onlink"
            )),
            (Table::Route, _) => routes(format!("via {address} dev {device} onlink")),
        }
    }

    pub(crate) fn start_pod(&self) {
        let mtu = self
            .layout
            .overlays
            .iter()
            .map(Overlay::mtu)
            .min()
            .expect("an overlay");
        let mut ours = vec![format!(
            "link add pod0 up mtu {mtu} type veth peer eth0 mtu {mtu} netns {}",
            self.pod().pid()
        )];
        if self.overlay().style != Style::Calico {
            ours.push(format!("link add pods up mtu {mtu} type bridge"));
            ours.push("link set pod0 master pods".into());
        }
        let mut pods = vec!["link set eth0 up".to_owned()];
        for (index, overlay) in self.layout.overlays.iter().enumerate() {
            let vtep = self.layout.vtep(overlay, self.number());
            let pod = vtep.pod;
            let via = if overlay.style == Style::Calico {
                ours.extend(
                    vtep.blocks
                        .iter()
                        .map(|block| format!("route add blackhole {block}")),
                );
                ours.push(format!("route add {pod} dev pod0"));
                pods.push(format!("address add {pod} dev eth0"));
                format!("{} dev eth0 onlink", vtep.underlay)
            } else {
                let gateway = vtep.pod_gateway();
                ours.push(format!("address add {gateway} dev pods"));
                pods.push(format!(
                    "address add {pod}/{} dev eth0",
                    gateway.prefix_len()
                ));
                gateway.addr().to_string()
            };
            let range = if index == 0 {
                "default".into()
            } else {
                overlay.pods().to_string()
            };
            pods.push(format!("route add {range} via {via}"));
        }
        self.batch("ip", &ours);
        self.pod().batch("ip", &pods);
    }
}
