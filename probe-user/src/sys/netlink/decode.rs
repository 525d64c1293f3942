//! From rtnetlink messages to changes.
//!
//! Only the attributes that are needed are looked at. A parser of whole messages fails on one
//! that a newer kernel has extended, and a device that is not seen reads as healthy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use libc::{
    AF_BRIDGE, AF_INET, AF_INET6, AF_UNSPEC, RTM_DELADDR, RTM_DELLINK, RTM_DELNEIGH, RTM_DELROUTE,
    RTM_GETNEIGH, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWNEIGH, RTM_NEWROUTE,
};
use netlink_packet_core::NLM_F_REPLACE;

use super::attributes::{Attributes, split, word};
use super::rules::rule;
use super::tunnels::{geneve, ipip, vxlan};
use crate::base::net::{Ifindex, MacAddress, Vni, address_from};
use crate::base::tables::{
    Action, Change, FarEnd, Hop, LOCAL_TABLE, Link, LinkKind, Neighbor, Route, TunnelKey,
};
use crate::base::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    Change(Change),
    /// It may have had effects that only a new snapshot shows.
    Partly(Change),
    Nothing,
}

/// From `linux/rtnetlink.h` and `linux/lwtunnel.h`, which libc does not carry.
mod number {
    pub const RTAX_MTU: u16 = 2;
    pub const RTA_VIA: u16 = 18;
    pub const RTA_ENCAP_TYPE: u16 = 21;
    pub const RTA_ENCAP: u16 = 22;
    pub const ENCAP_IP: u16 = 2;
    pub const ENCAP_IP6: u16 = 4;
    pub const TUNNEL_ID: u16 = 1;
    pub const TUNNEL_DESTINATION: u16 = 2;
}

pub fn decode(kind: u16, flags: u16, payload: &[u8]) -> Decoded {
    let whole = |change: Option<Change>| change.map(Decoded::Change);
    let decoded = match kind {
        RTM_NEWLINK | RTM_DELLINK => whole(link(kind, payload)),
        RTM_NEWADDR | RTM_DELADDR => whole(address(kind, payload)),
        RTM_NEWROUTE | RTM_DELROUTE => route(kind, flags, payload),
        RTM_NEWNEIGH | RTM_DELNEIGH | RTM_GETNEIGH => whole(neighbor(kind, payload)),
        libc::RTM_NEWRULE => whole(rule(payload).map(Change::Rule)),
        libc::RTM_DELRULE => whole(rule(payload).map(Change::RuleGone)),
        _ => None,
    };
    decoded.unwrap_or(Decoded::Nothing)
}

fn link(kind: u16, payload: &[u8]) -> Option<Change> {
    // A bridge tells of its ports in messages of its own family.
    let (header, attributes) =
        split::<16>(payload).filter(|(header, _)| i32::from(header[0]) == AF_UNSPEC)?;
    let index = Ifindex(word(&header, 4)?);
    if kind == RTM_DELLINK {
        return Some(Change::LinkGone {
            index,
            moved_away: attributes.get(libc::IFLA_NEW_NETNSID).is_some(),
        });
    }
    let info = attributes.nested(libc::IFLA_LINKINFO);
    let driver = info.text(libc::IFLA_INFO_KIND).unwrap_or_default();
    let kind = match driver {
        b"vxlan" => LinkKind::Vxlan(vxlan(info.nested(libc::IFLA_INFO_DATA))?),
        b"geneve" => {
            geneve(info.nested(libc::IFLA_INFO_DATA)).unwrap_or(LinkKind::OtherTunnel("Geneve"))
        }
        b"ipip" | b"ip6tnl" => {
            ipip(info.nested(libc::IFLA_INFO_DATA)).unwrap_or(LinkKind::OtherTunnel("IPIP"))
        }
        b"wireguard" => LinkKind::WireGuard,
        b"openvswitch" => LinkKind::Switch,
        b"gre" | b"gretap" | b"ip6gre" | b"ip6gretap" => LinkKind::OtherTunnel("GRE"),
        b"bridge" => LinkKind::Bridge,
        _ => LinkKind::Other,
    };
    let master = attributes
        .number(libc::IFLA_MASTER)
        .filter(|it| *it != 0)
        .map(Ifindex);
    let far_end = || {
        Some(FarEnd {
            namespace: attributes.number(libc::IFLA_LINK_NETNSID)?,
            index: Ifindex(attributes.number(libc::IFLA_LINK)?),
        })
    };
    let link = Link {
        name: printable(attributes.text(libc::IFLA_IFNAME)?, 64),
        kind,
        up: word(&header, 8)? & libc::IFF_UP as u32 != 0,
        mtu: attributes.number(libc::IFLA_MTU)?,
        mac: attributes.array(libc::IFLA_ADDRESS).map(MacAddress),
        bridged: master.is_some(),
        master,
        far_end: far_end().filter(|_| matches!(driver, b"veth" | b"netkit")),
    };
    Some(Change::Link(index, link))
}

fn address(kind: u16, payload: &[u8]) -> Option<Change> {
    let (header, attributes) = split::<8>(payload)?;
    let address = attributes
        .address(libc::IFA_LOCAL)
        .or_else(|| attributes.address(libc::IFA_ADDRESS))?;
    let (index, address) = (
        Ifindex(word(&header, 4)?),
        IpNet::new(address, header[1]).ok()?,
    );
    Some(if kind == RTM_NEWADDR {
        Change::Address(index, address)
    } else {
        Change::AddressGone(index, address)
    })
}

fn route(kind: u16, flags: u16, payload: &[u8]) -> Option<Decoded> {
    let (header, attributes) = split::<12>(payload)?;
    let [
        family,
        length,
        source_length,
        service_type,
        table,
        protocol,
        _,
        action,
        ..,
    ] = header;
    let everything = match i32::from(family) {
        AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AF_INET6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return None,
    };
    let table = attributes.number(libc::RTA_TABLE).unwrap_or(table.into());
    let is_for_a_range = length < IpNet::from(everything).prefix_len();
    let is_for_own_address = table == LOCAL_TABLE && !(action == libc::RTN_LOCAL && is_for_a_range);
    // A cloned route is an exception for one destination, such as its path MTU.
    let is_for_some_packets =
        (source_length, service_type) != (0, 0) || word(&header, 8)? & libc::RTM_F_CLONED != 0;
    if is_for_own_address || is_for_some_packets {
        return None;
    }
    let several_hops = attributes.get(libc::RTA_MULTIPATH);
    let action = match action {
        libc::RTN_UNICAST => Action::Forward(match several_hops {
            Some(hops) => {
                let length = u16::from_ne_bytes(*hops.first_chunk()?);
                hop(word(hops, 4)?, Attributes(hops.get(8..length.into())?))
            }
            // Without `nexthop_compat_mode`, a route names only its nexthop object.
            None => hop(
                attributes.number(libc::RTA_OIF).unwrap_or_default(),
                attributes,
            ),
        }),
        libc::RTN_BLACKHOLE => Action::Blackhole,
        libc::RTN_UNREACHABLE | libc::RTN_PROHIBIT => Action::Refuse,
        libc::RTN_THROW => Action::Throw,
        libc::RTN_LOCAL => Action::Local,
        _ => return None,
    };
    let to = IpNet::new(
        attributes.address(libc::RTA_DST).unwrap_or(everything),
        length,
    )
    .ok()?
    .trunc();
    let route = Route {
        to,
        table,
        metric: attributes.number(libc::RTA_PRIORITY).unwrap_or_default(),
        action,
        protocol,
        mtu: (attributes
            .nested(libc::RTA_METRICS)
            .number(number::RTAX_MTU))
        .and_then(|it| it.try_into().ok()),
    };
    let change = match kind {
        RTM_NEWROUTE => Change::Route {
            route,
            replacing: flags & NLM_F_REPLACE != 0,
        },
        _ => Change::RouteGone(route),
    };
    Some(if several_hops.is_some() {
        Decoded::Partly(change)
    } else {
        Decoded::Change(change)
    })
}

fn hop(device: u32, attributes: Attributes<'_>) -> Hop {
    let via = || address_from(attributes.get(number::RTA_VIA)?.get(2..)?);
    let tunnel = || {
        let kind = u16::from_ne_bytes(attributes.array(number::RTA_ENCAP_TYPE)?);
        let key = Some(attributes.nested(number::RTA_ENCAP))
            .filter(|_| matches!(kind, number::ENCAP_IP | number::ENCAP_IP6))?;
        let vni = key.array(number::TUNNEL_ID).map_or(0, u64::from_be_bytes) & 0xff_ffff;
        Some(TunnelKey {
            host: key.address(number::TUNNEL_DESTINATION)?,
            vni: Vni(vni as u32),
        })
    };
    Hop {
        device: Ifindex(device),
        gateway: attributes.address(libc::RTA_GATEWAY).or_else(via),
        tunnel: tunnel(),
    }
}

fn neighbor(kind: u16, payload: &[u8]) -> Option<Change> {
    let (header, attributes) =
        split::<12>(payload).filter(|(header, _)| header[10] & libc::NTF_PROXY == 0)?;
    let (index, state) = (
        Ifindex(word(&header, 4)?),
        u16::from_ne_bytes([header[8], header[9]]),
    );
    let (address, mac) = (
        attributes.address(libc::NDA_DST)?,
        attributes.array(libc::NDA_LLADDR).map(MacAddress),
    );
    let is_resolved =
        kind == RTM_NEWNEIGH && state & (libc::NUD_INCOMPLETE | libc::NUD_FAILED) == 0;
    Some(match (i32::from(header[0]), kind) {
        (AF_BRIDGE, RTM_NEWNEIGH) => Change::Fdb(index, mac?, address),
        (AF_BRIDGE, RTM_DELNEIGH) => Change::FdbGone(index, mac?, address),
        (AF_INET | AF_INET6, RTM_GETNEIGH) => Change::NeighborWanted(index, address),
        (AF_INET | AF_INET6, _) => {
            let neighbor = mac.filter(|_| is_resolved).map(|mac| Neighbor {
                mac,
                permanent: state & libc::NUD_PERMANENT != 0,
            });
            Change::Neighbor(index, address, neighbor)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::base::tables::Vxlan;
    use crate::sys::netlink::attribute;
    use crate::sys::netlink::tunnels::number::VXLAN_PORT;

    #[test]
    fn attributes_from_a_newer_kernel_do_not_hide_a_device() {
        let data = [
            attribute(900, &[1; 3]),
            attribute(VXLAN_PORT, &8472_u16.to_be_bytes()),
        ]
        .concat();
        let info = [
            attribute(libc::IFLA_INFO_KIND, b"vxlan\0"),
            attribute(libc::IFLA_INFO_DATA, &data),
        ]
        .concat();
        let message = [
            [[0; 4], 7_u32.to_ne_bytes(), 1_u32.to_ne_bytes(), [0; 4]].concat(),
            attribute(libc::IFLA_STATS64, &[0; 999]),
            attribute(libc::IFLA_IFNAME, b"odd\x1b\xff\0"),
            attribute(libc::IFLA_MTU, &1450_u32.to_ne_bytes()),
            attribute(libc::IFLA_LINKINFO, &info),
        ];
        let Decoded::Change(Change::Link(Ifindex(7), link)) =
            decode(RTM_NEWLINK, 0, &message.concat())
        else {
            panic!("the link is not decoded");
        };
        assert!(matches!(
            link.kind,
            LinkKind::Vxlan(Vxlan { port: 8472, .. })
        ));
        assert_eq!(link.name, "odd\\u{1b}\u{fffd}");
    }

    proptest! {
        #![proptest_config(crate::base::seeded(4000))]

        #[test]
        fn an_unknown_attribute_changes_nothing(
            (kind, header) in prop::sample::select(vec![(RTM_NEWLINK, 16), (RTM_NEWADDR, 8), (RTM_NEWROUTE, 12), (RTM_NEWNEIGH, 12)]),
            start in vec(prop::sample::select(vec![0_u8, 1, 2, 7, 10, 24, 254]), 16),
            attributes in vec((0..24_u16, vec(any::<u8>(), 0..20)), 0..8),
            junk in vec(any::<u8>(), 0..12),
        ) {
            let known: Vec<u8> = attributes.iter().flat_map(|(kind, value)| attribute(*kind, value)).collect();
            let plain = decode(kind, 0, &[&start[..header], &known].concat());
            prop_assert_eq!(decode(kind, 0, &[&start[..header], &attribute(999, &junk), &known].concat()), plain);
        }
    }
}
