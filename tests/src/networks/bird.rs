//! Calico without a tunnel: on each node BIRD speaks BGP to every other, and writes the routes.
//!
//! Calico's settings are in `node/filesystem/etc/calico/confd/templates/bird.cfg.template`, here as of
//! its main branch between 3.33 and 3.34. They are for BIRD 1, and Debian has BIRD 2.

use super::{Plugin, calico};
use crate::{Family, Layout, Node, Overlay, Transport, UPLINK, Vtep, wait_until};

const CONFIG: &str = "/run/lab/bird.conf";
const SOCKET: &str = "/run/lab/bird.ctl";

const BGP: Overlay = Overlay {
    device: UPLINK,
    transport: Transport::Direct,
    ..Overlay::CALICO
};

impl Layout {
    pub const CALICO_BGP: Self = Self::of(&[BGP]).on_one_switch();
    pub const CALICO_BGP_V6: Self = Self::of(&[Overlay {
        family: Family::V6,
        ..BGP
    }])
    .on_one_switch();
}

pub(super) struct CalicoWithBird;

impl Plugin for CalicoWithBird {
    fn install(&self, node: &Node) {
        calico::connect_pod(node);
    }

    fn pod_link(&self) -> &'static str {
        calico::POD_LINK
    }

    fn create_device(&self, node: &Node) {
        node.write(CONFIG, config(node));
        node.keep(node.spawn(&["bird", "-f", "-c", CONFIG, "-s", SOCKET]));
        wait_until("BIRD listens", || node.path(SOCKET).exists());
    }

    fn add_peers(&self, node: &Node, peers: &[Vtep]) {
        for peer in peers {
            node.tell_bird(&format!("enable node{}", peer.number));
        }
    }

    fn remove_peer(&self, node: &Node, peer: Vtep) {
        node.tell_bird(&format!("disable node{}", peer.number));
        let route = |block| format!("{block} via {} ", peer.underlay);
        wait_until("BIRD has withdrawn the routes", || {
            let routes = node.sh("ip -4 route; ip -6 route");
            !peer.blocks.iter().any(|it| routes.contains(&route(it)))
        });
    }
}

impl Node {
    /// Gives BIRD a command. Its session with node 2 is `node2`.
    pub fn tell_bird(&self, command: &str) -> String {
        self.sh(format!("birdc -s {SOCKET} {command}"))
    }
}

fn config(node: &Node) -> String {
    let (number, address) = (node.number(), node.address());
    let family = match node.overlay().family {
        Family::V4 => "ipv4",
        Family::V6 => "ipv6",
    };
    let blackhole = |block| format!("route {block} blackhole;");
    let blocks = String::from_iter(node.vtep().blocks.iter().map(blackhole));
    let session = |peer: &Vtep| {
        let (number, address) = (peer.number, peer.underlay);
        format!("protocol bgp node{number} from mesh {{ neighbor {address} internal; }}\n")
    };
    let sessions = String::from_iter(node.peers().iter().map(session));
    format!(
        "router id 192.0.2.{number};
         protocol device {{ scan time 2; }}
         protocol static {{ {family}; {blocks} }}
         protocol kernel {{ persist; scan time 2; metric 0; {family} {{ export all; }}; }}
         template bgp mesh {{
             local {address} as 64600;
             direct;
             connect delay time 1; connect retry time 1; error wait time 1, 1;
             {family} {{ import all; export where source = RTS_STATIC; next hop self; }};
         }}
         {sessions}"
    )
}
