//! What each cause does to other nodes, and so which of their findings it explains.

/// A column of the table of causes. `fleet` merges the findings of many nodes by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Stops the host's own packets as well as its pods', on every port.
    StopsEveryPort,
    /// Can stop the host's own packets as well as its pods', but may spare a port such as etcd's.
    StopsHost,
    /// Stops pods' packets to and from other nodes.
    StopsPods,
    /// Stops pods' packets, because a device or an entry that the agent should make is missing.
    LacksEntry,
    /// The network plugin's agent has not done its work on this node.
    NoAgent,
    /// A plugin fails. That also happens to a node that is cut off, as plugins need the API server.
    PluginFails,
    /// A peer's host does not answer.
    HostSilent,
    /// A peer's host answers, but pods' packets to it are lost for no known reason.
    PodsSilent,
    /// A peer's host answers, but pods' packets to it are lost for a known reason.
    PodsRefused,
    LargePacketsLost,
    SomePacketsLost,
    /// Other nodes are not affected.
    Contained,
    /// Something that the whole cluster uses has failed. Many nodes may see it, and none is at fault.
    Shared,
    /// No effect on pod traffic is known. A cause that only a newer daemon knows also gets this.
    Unknown,
}

/// Which packets are lost. Losses of different kinds are never merged into one fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Total,
    Large,
    Partial,
}

impl Effect {
    /// Whether such a finding describes peers, even if its subject is this node's own device.
    pub(crate) fn is_seen_from_outside(self) -> bool {
        matches!(
            self,
            Self::HostSilent
                | Self::PodsSilent
                | Self::PodsRefused
                | Self::LargePacketsLost
                | Self::SomePacketsLost
        )
    }

    pub(crate) fn loss(self) -> Loss {
        match self {
            Self::LargePacketsLost => Loss::Large,
            Self::SomePacketsLost => Loss::Partial,
            _ => Loss::Total,
        }
    }

    /// Whether this effect on one node explains what another node has `seen` of it.
    pub(crate) fn explains(self, seen: Self) -> bool {
        let spares_the_host = seen != Self::HostSilent && seen.loss() == Loss::Total;
        match self {
            Self::StopsEveryPort | Self::StopsHost => true,
            Self::StopsPods | Self::LacksEntry | Self::NoAgent | Self::Unknown => spares_the_host,
            Self::HostSilent => seen.loss() == Loss::Total,
            Self::PodsSilent | Self::PodsRefused => spares_the_host,
            Self::LargePacketsLost | Self::SomePacketsLost => seen.loss() == self.loss(),
            Self::PluginFails | Self::Contained | Self::Shared => false,
        }
    }
}
