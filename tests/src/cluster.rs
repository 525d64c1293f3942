//! The whole lab: a router and the nodes around it.

use crate::layout::FIRST_SYNTHETIC;
use crate::{Host, Layout, Node, wait_until};

pub(crate) const ENABLE_FORWARDING: &str = "
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding";

/// A healthy cluster, whose pods reach each other.
pub struct Lab {
    nodes: Vec<Node>,
    router: Host,
}

impl Lab {
    pub fn flannel(size: u16) -> Self {
        Self::new(Layout::FLANNEL, size)
    }

    pub fn new(layout: Layout, size: u16) -> Self {
        let lab = Self::without_overlay(layout, size);
        lab.start_overlay();
        lab
    }

    /// Hosts that reach each other, before any network plugin has run.
    pub fn without_overlay(layout: Layout, size: u16) -> Self {
        assert!(
            (1..FIRST_SYNTHETIC).contains(&size),
            "a lab has 1 to 255 real nodes"
        );
        let router = Host::sandbox();
        router.sh(ENABLE_FORWARDING);
        let nodes = (1..=size)
            .map(|number| Node::boot(layout, number, size, &router))
            .collect();
        Self { nodes, router }
    }

    /// Makes every node's tunnel devices and routes, and waits until they carry traffic.
    pub fn start_overlay(&self) {
        for index in 0..self.node(1).layout.overlays.len() {
            for node in &self.nodes {
                node.on_overlay(index).create_device();
                // A real node's device is older than its bridge, so its address wins over this route.
                if crate::kernel_is_older_than([5, 14]) {
                    let address = node.on_overlay(index).vtep().address;
                    node.sh(format!("ip route del table local broadcast {address} || :"));
                }
            }
            let first = self.node(1).on_overlay(index);
            for peer in &self.nodes[1..] {
                wait_until("a new cluster passes traffic", || first.reaches(peer));
            }
        }
    }

    /// Nodes are numbered from 1.
    pub fn node(&self, number: u16) -> &Node {
        &self.nodes[usize::from(number) - 1]
    }

    /// The first few nodes, as in `let [a, b, c] = lab.nodes()`.
    pub fn nodes<const N: usize>(&self) -> [&Node; N] {
        std::array::from_fn(|index| &self.nodes[index])
    }

    pub fn all_nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The network between the nodes. Its device towards node 2 is `node2`.
    pub fn router(&self) -> &Host {
        &self.router
    }
}
