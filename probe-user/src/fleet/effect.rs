//! What each cause does to other nodes, and so which of their findings it explains.

/// Causes go by name, so that a daemon's need not be known to this version's checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Can stop any packet, the host's own too.
    StopsHost,
    /// Stops pods' packets to and from other nodes.
    StopsPods,
    /// The same, by an entry that the agent should have made.
    LacksEntry,
    /// The network plugin's agent has not done its work here.
    NoAgent,
    /// Follows from being cut off, since plugins need the API server.
    PluginFails,
    /// Seen from outside: a host that does not answer.
    HostSilent,
    /// Seen from outside: a host that answers, while pods' packets vanish for no known reason.
    PodsSilent,
    /// The same, and the reason is known.
    PodsRefused,
    LargePacketsLost,
    SomePacketsLost,
    /// Other nodes feel nothing of it.
    Contained,
    Unknown,
}

/// Losses of different kinds are different faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Total,
    Large,
    Partial,
}

impl Effect {
    pub fn of(cause: &str) -> Self {
        match cause {
            "local_rule_missing"
            | "neighbor_table_full"
            | "conntrack_full"
            | "local_firewall"
            | "cidr_overlap"
            | "rp_filter"
            | "route_diverted" => Self::StopsHost,
            "device_down"
            | "forwarding_disabled"
            | "vtep_mac_mismatch"
            | "forward_dropped"
            | "vtep_address_wrong"
            | "subnet_conflict"
            | "pod_packets_dropped" => Self::StopsPods,
            "device_missing" | "route_missing" | "neighbor_missing" | "fdb_missing" => {
                Self::LacksEntry
            }
            "runtime_down" | "subnet_file_missing" | "cni_config_missing" | "network_not_ready" => {
                Self::NoAgent
            }
            "cni_stalled" | "cni_failing" => Self::PluginFails,
            "peer_unreachable" => Self::HostSilent,
            "tunnel_blocked" | "tunnel_tcp_blocked" | "pod_traffic_blocked" => Self::PodsSilent,
            "vni_mismatch" | "peer_port_closed" | "checksum_errors" => Self::PodsRefused,
            "mtu_blackhole" => Self::LargePacketsLost,
            "packet_loss" => Self::SomePacketsLost,
            "pod_range_mismatch"
            | "pod_link_broken"
            | "masquerade_missing"
            | "bridge_netfilter_off" => Self::Contained,
            _ => Self::Unknown,
        }
    }

    /// Whether it tells only what was seen of peers, even where its subject is this node's device.
    pub fn is_seen_from_outside(self) -> bool {
        matches!(
            self,
            Self::HostSilent
                | Self::PodsSilent
                | Self::PodsRefused
                | Self::LargePacketsLost
                | Self::SomePacketsLost
        )
    }

    pub fn loss(self) -> Loss {
        match self {
            Self::LargePacketsLost => Loss::Large,
            Self::SomePacketsLost => Loss::Partial,
            _ => Loss::Total,
        }
    }

    /// Whether this, on one node, accounts for what another has `seen` of that node.
    pub fn explains(self, seen: Self) -> bool {
        let spares_the_host = seen != Self::HostSilent && seen.loss() == Loss::Total;
        match self {
            Self::StopsHost => true,
            Self::StopsPods | Self::LacksEntry | Self::NoAgent | Self::Unknown => spares_the_host,
            Self::HostSilent => seen.loss() == Loss::Total,
            Self::PodsSilent | Self::PodsRefused => spares_the_host,
            Self::LargePacketsLost | Self::SomePacketsLost => seen.loss() == self.loss(),
            Self::PluginFails | Self::Contained => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::contract::report::{Cause, Check};

    #[test]
    fn every_routing_cause_has_an_effect() {
        for cause in Cause::VARIANTS
            .iter()
            .filter(|it| it.check() == Check::Routing)
        {
            assert_ne!(Effect::of(cause.into()), Effect::Unknown, "{cause}");
        }
    }
}
