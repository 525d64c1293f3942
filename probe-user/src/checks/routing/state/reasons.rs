//! Works out why a packet was dropped, where the kernel gives no reason.
//!
//! The place of the drop leaves a few possible reasons. Each has a kernel counter, which must have
//! grown.

use std::net::IpAddr;

use crate::base::net::Ifindex;
use crate::base::tables::Tables;
use crate::checks::routing::delivery::{Dropped, Packet, Reason};

/// How far a packet got before it was dropped. A drop at a filter hook already has its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    BeforeRouting {
        entrance: Ifindex,
        source: IpAddr,
        destination: IpAddr,
    },
    Delivered,
    Leaving,
    Elsewhere,
}

/// What the host's own counters can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    ReversePathDrops,
    UdpChecksumErrors,
    NeighborTableOverflows,
    FullConntrackTable,
}

impl Dropped {
    /// `is_shown` may be costly, so it is called last.
    pub fn likely_reason(
        &self,
        stage: Stage,
        tables: &Tables,
        mut is_shown: impl FnMut(Sign) -> bool,
    ) -> Reason {
        let is_outer = matches!(self.packet, Packet::Outer { .. });
        let is_syn = matches!(self.packet, Packet::Inner { syn: Some(_), .. });
        let otherwise = match is_syn && self.l2_miss(tables).is_none() {
            true => Reason::UNKNOWN,
            false => Reason::UNSPECIFIED,
        };
        match stage {
            Stage::BeforeRouting {
                entrance,
                source,
                destination,
            } => {
                let way_back = tables.host_route_to(source).and_then(|it| it.device());
                let may_fail_reverse_path = source.is_ipv4() && way_back != Some(entrance);
                // Routing would have accepted the packet, so netfilter or tc dropped it first.
                let is_stopped =
                    is_outer && !may_fail_reverse_path && tables.holder_of(destination).is_some();
                if self.inbound && may_fail_reverse_path && is_shown(Sign::ReversePathDrops) {
                    Reason::REVERSE_PATH
                } else if is_stopped || is_shown(Sign::FullConntrackTable) {
                    Reason::NETFILTER
                } else {
                    otherwise
                }
            }
            Stage::Delivered if is_outer && is_shown(Sign::UdpChecksumErrors) => Reason::CHECKSUM,
            Stage::Leaving if is_shown(Sign::NeighborTableOverflows) => {
                Reason::NO_ROOM_FOR_NEIGHBOR
            }
            _ => otherwise,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::net::Vni;

    const PEER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 2));

    #[test]
    fn a_reason_needs_both_its_stage_and_its_counter() {
        let dropped = Dropped {
            reason: Reason::UNSPECIFIED,
            count: 1,
            inbound: true,
            packet: Packet::Outer {
                host: Some(PEER),
                port: 4789,
                vni: Vni(1),
            },
        };
        let unrouted = Stage::BeforeRouting {
            entrance: Ifindex(2),
            source: PEER,
            destination: [192, 0, 2, 1].into(),
        };
        let pairs = [
            (unrouted, Sign::ReversePathDrops, Reason::REVERSE_PATH),
            (unrouted, Sign::FullConntrackTable, Reason::NETFILTER),
            (Stage::Delivered, Sign::UdpChecksumErrors, Reason::CHECKSUM),
            (
                Stage::Leaving,
                Sign::NeighborTableOverflows,
                Reason::NO_ROOM_FOR_NEIGHBOR,
            ),
        ];
        for stage in [unrouted, Stage::Delivered, Stage::Leaving, Stage::Elsewhere] {
            for (its_stage, sign, reason) in pairs {
                let found = dropped.likely_reason(stage, &Tables::default(), |it| it == sign);
                let expected = match stage == its_stage {
                    true => reason,
                    false => Reason::UNSPECIFIED,
                };
                assert_eq!(found, expected, "{stage:?} with {sign:?}");
            }
        }
    }
}
