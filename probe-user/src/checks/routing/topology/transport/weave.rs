//! Weave Net, whose pods all share one subnet on a bridge that spans the nodes.
//!
//! Only the roster lists Weave's peers, and their addresses on the bridge are unknown. But Linux
//! answers ARP for any of its addresses on any device, so probes ask across the bridge for a peer's
//! host address.

use super::{Found, Sources, Survey, Transport, switch};
use crate::base::net::Ifindex;
use crate::base::tables::{Link, LinkKind};
use crate::checks::routing::topology::{Entries, Overlay, PeerName, Reach};

/// The pair of links from the bridge to the fast datapath. `net/bridge.go` fixes these names.
pub const ROUTER_LINKS: [&str; 2] = ["vethwe-bridge", "vethwe-datapath"];
/// The port of Weave's router, which carries the packets if there is no fast datapath.
const SLOW_PORT: u16 = 6783;

pub fn is_its_bridge(link: &Link) -> bool {
    link.kind == LinkKind::Bridge && link.name == "weave"
}

/// `None` for a bridge without pods, which an earlier installation may have left behind.
pub(super) fn survey(
    sources: Sources<'_>,
    index: Ifindex,
    known: Option<&Overlay>,
) -> Option<(Transport, Survey)> {
    let Sources { tables, roster, .. } = sources;
    if !switch::has_pods(tables, index) {
        return None;
    }
    // kube-proxy's strict ARP mode sets `arp_ignore` on every node, so the peers have it too.
    let would_be_ignored = known.is_some_and(|it| it.settings.ignores_arp_for_other_devices);
    let is_known = |host| known.is_some_and(|it| it.peer(PeerName::Host(host)).is_some());
    let mut found = Found::new();
    for member in roster.other_linux_nodes().filter(|_| !would_be_ignored) {
        let host = member.addresses().find(|it| it.is_ipv4());
        // A node is not Ready before Weave runs there.
        if let Some(host) = host.filter(|&it| member.node.is_ready() || is_known(it)) {
            let entries = Entries {
                reach: Reach::AcrossBridge,
                ..sources.entries_to(Some(host))
            };
            found.insert(PeerName::Host(host), (entries, Vec::new()));
        }
    }
    let port = switch::tunnel(tables).map_or(SLOW_PORT, |(_, port)| port);
    let survey = Survey {
        found,
        is_confirmed: true,
        ..Survey::default()
    };
    Some((Transport::Weave { port }, survey))
}
