//! What a network plugin's agent does on a node: make the VXLAN device and program its peers.

use std::fmt::Write;

use crate::layout::FIRST_SYNTHETIC;
use crate::{Node, Overlay, Process, Style, Vtep};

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

impl Node {
    /// Makes the VXLAN device and programs every peer.
    pub fn create_device(&self) {
        self.create_device_as(self.overlay(), "");
    }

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
        let identity = match style {
            Style::FlowBased => "external".into(),
            _ => format!("id {vni} local {underlay} dev ens5"),
        };
        let mtu = overlay.mtu();
        let mut commands = vec![
            format!(
                "link add {device} {options} address {mac} mtu {mtu} \
                 type vxlan {identity} dstport {port} nolearning"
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

    pub fn device_index(&self) -> u32 {
        let index = self.sh(format!("cat /sys/class/net/{}/ifindex", self.device()));
        index.trim().parse().expect("sysfs gives a number")
    }

    pub fn delete_device(&self) {
        self.sh(format!("ip link del {}", self.device()));
    }

    /// Writes every entry for every peer.
    pub fn program_all(&self) {
        self.edit("replace", &Table::ALL, &self.peers());
    }

    /// Writes every entry for `peer`.
    pub fn program(&self, peer: &Node) {
        self.add_entries(peer, &Table::ALL);
    }

    /// Removes every entry for `peer`, as when it leaves the cluster.
    pub fn forget(&self, peer: &Node) {
        self.remove_entries(peer, &Table::ALL);
    }

    pub fn add_entries(&self, peer: &Node, tables: &[Table]) {
        self.edit("replace", tables, &[self.vtep_of(peer.number())]);
    }

    pub fn remove_entries(&self, peer: &Node, tables: &[Table]) {
        self.edit("del", tables, &[self.vtep_of(peer.number())]);
    }

    pub fn remove_route(&self, peer: &Node) {
        self.remove_entries(peer, &[Table::Route]);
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

    fn peers(&self) -> Vec<Vtep> {
        (1..=self.cluster_size)
            .filter(|number| *number != self.number())
            .map(|number| self.vtep_of(number))
            .collect()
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
        let same_rack = self.layout.rack(peer.number) == self.layout.rack(self.number());
        match (table, style) {
            (Table::Neighbor | Table::Route, Style::EarlyFlannel)
            | (Table::Fdb, Style::FlowBased) => vec![],
            (Table::Neighbor, _) => {
                vec![format!("{address} lladdr {mac} dev {device} nud permanent")]
            }
            (Table::Fdb, _) => vec![format!("{mac} dev {device} dst {underlay} self permanent")],
            (Table::Route, _) if same_rack => routes(format!("via {underlay} dev ens5")),
            (Table::Route, Style::FlowBased) => routes(format!(
                "encap ip id {vni} dst {underlay} via {address} dev {device} onlink"
            )),
            (Table::Route, _) => routes(format!("via {address} dev {device} onlink")),
        }
    }
}
