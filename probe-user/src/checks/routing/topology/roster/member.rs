//! The few fields that are kept of one Node.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::clock::Moment;

/// One Node's row in `kubectl get nodes -o wide`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedNode {
    pub name: Box<str>,
    /// The Node's first internal address, and its first external address.
    pub addresses: Box<[IpAddr]>,
    pub is_ready: bool,
    pub is_windows: bool,
}

/// What only the full Node object says. Read for a few Nodes, when something is wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDetails {
    /// Addresses that the network plugin has published come first.
    pub addresses: Vec<IpAddr>,
    /// The Node's `podCIDRs`, which many plugins ignore, or the ranges that OVN-Kubernetes
    /// assigned.
    pub ranges: Vec<IpNet>,
    pub age: Duration,
    /// `None` unless the Node is Ready.
    pub ready_for: Option<Duration>,
    pub leaving: Option<Leaving>,
    pub plugin: Option<Plugin>,
    /// True if the Node's pods run outside the pod network, as with a virtual kubelet.
    pub is_virtual: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leaving {
    BeingDeleted,
    ShutDown,
}

/// The network plugin whose agent has annotated a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plugin {
    Flannel,
    Calico { tunnel_address: Option<IpAddr> },
}

#[derive(Debug)]
pub struct Member {
    pub listed: ListedNode,
    pub(super) details: Option<Box<NodeDetails>>,
    /// When `details` were read. Reset to `None` when the Node's readiness changes.
    pub(super) described_at: Option<Moment>,
    /// Whether a path leads to one of the Node's addresses, for IPv4 and then IPv6.
    pub(super) has_path_in: [bool; 2],
    /// Since when no path has led to the Node, or only paths for ranges that it no longer has.
    pub absent_since: Option<Moment>,
}

impl Member {
    pub(super) fn new(listed: ListedNode) -> Self {
        Self {
            listed,
            details: None,
            described_at: None,
            has_path_in: [false; 2],
            absent_since: None,
        }
    }

    /// The member after a new list. A Node whose addresses have changed counts as another machine.
    pub(super) fn relisted(self, listed: ListedNode) -> Self {
        if self.listed.addresses != listed.addresses {
            return Self::new(listed);
        }
        Self {
            described_at: self.described_at.filter(|_| self.listed == listed),
            listed,
            ..self
        }
    }

    pub fn name(&self) -> &str {
        &self.listed.name
    }

    pub fn details(&self) -> Option<&NodeDetails> {
        self.details.as_deref()
    }

    pub fn described_at(&self) -> Option<Moment> {
        self.described_at
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let described = self.details().into_iter().flat_map(|it| &it.addresses);
        described.chain(&self.listed.addresses).copied()
    }

    /// True if the Node may have an address in the family of `host` that the list does not show.
    pub fn may_also_be_at(&self, host: IpAddr) -> bool {
        self.details.is_none() && !self.has_path_in[usize::from(host.is_ipv6())]
    }

    /// True if flannel has given the Node ranges and none is among `routed`, as after the Node was
    /// recreated.
    pub(super) fn has_other_ranges_than<'a>(
        &self,
        routed: impl Iterator<Item = &'a IpNet>,
    ) -> bool {
        let mut routed = routed.peekable();
        let flannels = (self.details()).filter(|it| it.plugin == Some(Plugin::Flannel));
        flannels.is_some_and(|it| {
            routed.peek().is_some() && !routed.any(|range| it.ranges.contains(range))
        })
    }

    pub fn age(&self, now: Moment) -> Option<Duration> {
        let (details, at) = self.details().zip(self.described_at)?;
        Some(details.age.saturating_add(now.since(at)))
    }

    pub fn ready_for(&self, now: Moment) -> Option<Duration> {
        let (details, at) = self.details().zip(self.described_at)?;
        Some(details.ready_for?.saturating_add(now.since(at)))
    }
}
