//! Events: what `trace` streams, and what the history keeps around a finding.
//!
//! Their JSON form is a contract: fields may be added, but not renamed or removed. This folder
//! holds only types, and imports no check.

mod cni;
mod connect;
mod kind;
mod overlay;
#[cfg(test)]
pub(crate) mod samples;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cni::{CniResult, CniStep, CniSyscall, Exit, Phase, SyscallName, Verb};
pub use self::connect::{Connect, ConnectResult};
pub use self::kind::Kind;
pub use self::overlay::{Direction, DroppedPackets, Layer, Miss, PacketKind, Traffic};
use super::report::Check;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[schemars(with = "String")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum What {
    Vxlan(Traffic),
    Miss(Miss),
    Drop(DroppedPackets),
    Connect(Connect),
    Cni(CniStep),
    Syscall(CniSyscall),
}

impl What {
    /// The check that this event is evidence for.
    pub(crate) fn check(&self) -> Check {
        match self {
            Self::Vxlan(_) | Self::Miss(_) | Self::Drop(_) => Check::Routing,
            Self::Connect(_) => Check::Etcd,
            Self::Cni(_) | Self::Syscall(_) => Check::Setup,
        }
    }
}
