//! The kinds of event, and the properties that `trace` filters by.

use std::net::IpAddr;

use clap::ValueEnum;
use strum::Display;

use super::{CniResult, ConnectResult, Phase, What};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, ValueEnum)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// Overlay traffic, for each peer and second
    Vxlan,
    /// A neighbor or FDB entry that was needed and absent
    Miss,
    /// Overlay packets that the kernel dropped
    Drop,
    /// A connect to one of etcd's ports
    Connect,
    /// The start or end of a CNI plugin
    Cni,
    /// A setup syscall of a CNI plugin
    Syscall,
}

impl What {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Vxlan(_) => Kind::Vxlan,
            Self::Miss(_) => Kind::Miss,
            Self::Drop(_) => Kind::Drop,
            Self::Connect(_) => Kind::Connect,
            Self::Cni(_) => Kind::Cni,
            Self::Syscall(_) => Kind::Syscall,
        }
    }

    pub(crate) fn is_failure(&self) -> bool {
        match self {
            Self::Vxlan(_) => false,
            Self::Miss(_) | Self::Drop(_) => true,
            Self::Connect(connect) => connect.result != ConnectResult::Ok,
            Self::Cni(step) => {
                matches!(step.phase, Phase::End { result, .. } if result != CniResult::Ok)
            }
            Self::Syscall(made) => made.errno.is_some() && !made.routine,
        }
    }

    /// The IP addresses that the event mentions.
    pub(crate) fn addresses(&self) -> [Option<IpAddr>; 3] {
        match self {
            Self::Vxlan(traffic) => [traffic.peer, None, None],
            Self::Miss(miss) => [miss.peer, miss.address.parse().ok(), None],
            Self::Drop(dropped) => [dropped.peer, dropped.source, dropped.destination],
            Self::Connect(connect) => [Some(connect.endpoint.ip()), None, None],
            Self::Cni(_) | Self::Syscall(_) => [None; 3],
        }
    }

    /// `namespace/name`.
    pub(crate) fn pod(&self) -> Option<&str> {
        match self {
            Self::Cni(step) => step.pod.as_deref(),
            Self::Syscall(made) => made.pod.as_deref(),
            Self::Vxlan(_) | Self::Miss(_) | Self::Drop(_) | Self::Connect(_) => None,
        }
    }
}
