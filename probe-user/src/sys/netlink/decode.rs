//! Decodes rtnetlink messages into changes to the tables.
//!
//! An attribute that a newer kernel has added or extended must not hide a device, because a device
//! that is not seen reads as healthy. So only the attributes that are needed are asked for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use libc::{
    AF_BRIDGE, AF_INET, AF_INET6, AF_UNSPEC, RTM_DELADDR, RTM_DELLINK, RTM_DELNEIGH, RTM_DELROUTE,
    RTM_GETNEIGH, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWNEIGH, RTM_NEWROUTE,
};
use netlink_bindings::traits::NetlinkRequest;
use netlink_bindings::utils::{find_attr, parse_be_u64, parse_ip, parse_u16, parse_u32};
use netlink_bindings::{rt_addr, rt_link, rt_neigh, rt_route};

use super::rules::rule;
use super::tunnels::{geneve, ipip, vxlan};
use crate::base::net::{Ifindex, MacAddress, Vni};
use crate::base::tables::{
    Action, Change, FarEnd, Hop, LOCAL_TABLE, Link, LinkKind, Neighbor, Route, TunnelKey,
};
use crate::base::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    Change(Change),
    /// The change may have had further effects, which only a new snapshot shows.
    Incomplete(Change),
    Nothing,
}

// From `linux/rtnetlink.h` and `linux/lwtunnel.h`.
const RTA_VIA: u16 = 18;
const LWTUNNEL_ENCAP_IP: u16 = 2;
const LWTUNNEL_ENCAP_IP6: u16 = 4;
const LWTUNNEL_IP_ID: u16 = 1;
const LWTUNNEL_IP_DST: u16 = 2;

pub fn decode(kind: u16, flags: u16, payload: &[u8]) -> Decoded {
    let complete = |change: Option<Change>| change.map(Decoded::Change);
    let decoded = match kind {
        RTM_NEWLINK | RTM_DELLINK => complete(link(kind, payload)),
        RTM_NEWADDR | RTM_DELADDR => complete(address(kind, payload)),
        RTM_NEWROUTE | RTM_DELROUTE => route(kind, flags, payload),
        RTM_NEWNEIGH | RTM_DELNEIGH | RTM_GETNEIGH => complete(neighbor(kind, payload)),
        libc::RTM_NEWRULE => complete(rule(payload).map(Change::Rule)),
        libc::RTM_DELRULE => complete(rule(payload).map(Change::RuleGone)),
        _ => None,
    };
    decoded.unwrap_or(Decoded::Nothing)
}

fn link(kind: u16, payload: &[u8]) -> Option<Change> {
    let (header, attributes) = rt_link::OpGetlinkDump::decode_reply(payload);
    // A bridge reports its ports in further messages, of family `AF_BRIDGE`.
    if i32::from(header.ifi_family) != AF_UNSPEC {
        return None;
    }
    let index = Ifindex(header.ifi_index.cast_unsigned());
    if kind == RTM_DELLINK {
        return Some(Change::LinkGone {
            index,
            moved_away: attributes.get_new_netnsid().is_ok(),
        });
    }
    let info = attributes.get_linkinfo().unwrap_or_default();
    let driver = info.get_kind().unwrap_or_default().to_bytes();
    let settings = find_attr(info.get_buf(), libc::IFLA_INFO_DATA).unwrap_or_default();
    let kind = match driver {
        b"vxlan" => LinkKind::Vxlan(vxlan(settings)?),
        b"geneve" => geneve(settings).unwrap_or(LinkKind::OtherTunnel("Geneve")),
        b"ipip" | b"ip6tnl" => ipip(settings).unwrap_or(LinkKind::OtherTunnel("IPIP")),
        b"wireguard" => LinkKind::WireGuard,
        b"openvswitch" => LinkKind::Switch,
        b"gre" | b"gretap" | b"ip6gre" | b"ip6gretap" => LinkKind::OtherTunnel("GRE"),
        b"bridge" => LinkKind::Bridge,
        _ => LinkKind::Other,
    };
    let master = attributes
        .get_master()
        .ok()
        .filter(|it| *it != 0)
        .map(Ifindex);
    let far_end = || {
        Some(FarEnd {
            namespace: attributes.get_link_netnsid().ok()?.cast_unsigned(),
            index: Ifindex(attributes.get_link().ok()?),
        })
    };
    let link = Link {
        name: printable(attributes.get_ifname().ok()?.to_bytes(), 64),
        kind,
        up: header.ifi_flags & libc::IFF_UP as u32 != 0,
        mtu: attributes.get_mtu().ok()?,
        mac: mac(attributes.get_address().ok()),
        bridged: master.is_some(),
        master,
        far_end: far_end().filter(|_| matches!(driver, b"veth" | b"netkit")),
    };
    Some(Change::Link(index, link))
}

fn mac(bytes: Option<&[u8]>) -> Option<MacAddress> {
    Some(MacAddress(bytes?.try_into().ok()?))
}

fn address(kind: u16, payload: &[u8]) -> Option<Change> {
    let (header, attributes) = rt_addr::OpGetaddrDump::decode_reply(payload);
    let address = interface_address(&header, attributes)?;
    let index = Ifindex(header.ifa_index);
    Some(if kind == RTM_NEWADDR {
        Change::Address(index, address)
    } else {
        Change::AddressGone(index, address)
    })
}

/// `IFA_ADDRESS` is the other end's address on a point-to-point link, so `IFA_LOCAL` comes first.
pub(super) fn interface_address(
    header: &rt_addr::Ifaddrmsg,
    attributes: rt_addr::IterableAddrAttrs<'_>,
) -> Option<IpNet> {
    let address = attributes.get_local().or_else(|_| attributes.get_address());
    IpNet::new(address.ok()?, header.ifa_prefixlen).ok()
}

fn route(kind: u16, flags: u16, payload: &[u8]) -> Option<Decoded> {
    let (header, attributes) = rt_route::OpGetrouteDump::decode_reply(payload);
    let unspecified = match i32::from(header.rtm_family) {
        AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        AF_INET6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => return None,
    };
    let table = attributes.get_table().unwrap_or(header.rtm_table.into());
    let is_for_a_range = header.rtm_dst_len < IpNet::from(unspecified).prefix_len();
    let is_for_own_address =
        table == LOCAL_TABLE && !(header.rtm_type == libc::RTN_LOCAL && is_for_a_range);
    // A cloned route is an exception for one destination, such as its path MTU.
    let is_for_some_packets = (header.rtm_src_len, header.rtm_tos) != (0, 0)
        || header.rtm_flags & libc::RTM_F_CLONED != 0;
    if is_for_own_address || is_for_some_packets {
        return None;
    }
    let multipath = attributes.get_multipath().ok();
    let action = match header.rtm_type {
        libc::RTN_UNICAST => Action::Forward(match multipath {
            Some(hops) => first_hop(hops)?,
            // Without `nexthop_compat_mode`, a route names only its nexthop object.
            None => hop(attributes.get_oif().unwrap_or_default(), attributes),
        }),
        libc::RTN_BLACKHOLE => Action::Blackhole,
        libc::RTN_UNREACHABLE | libc::RTN_PROHIBIT => Action::Refuse,
        libc::RTN_THROW => Action::Throw,
        libc::RTN_LOCAL => Action::Local,
        _ => return None,
    };
    let to = attributes.get_dst().unwrap_or(unspecified);
    let mtu = attributes.get_metrics().and_then(|it| it.get_mtu());
    let route = Route {
        to: IpNet::new(to, header.rtm_dst_len).ok()?.trunc(),
        table,
        metric: attributes.get_priority().unwrap_or_default(),
        action,
        protocol: header.rtm_protocol,
        mtu: mtu.ok().and_then(|it| it.try_into().ok()),
    };
    let change = match kind {
        RTM_NEWROUTE => Change::Route {
            route,
            replacing: flags & libc::NLM_F_REPLACE as u16 != 0,
        },
        _ => Change::RouteGone(route),
    };
    Some(if multipath.is_some() {
        Decoded::Incomplete(change)
    } else {
        Decoded::Change(change)
    })
}

/// `hops` is a list of `struct rtnexthop`, each followed by its attributes.
fn first_hop(hops: &[u8]) -> Option<Hop> {
    let (length, device) = (parse_u16(hops)?, parse_u32(hops.get(4..)?)?);
    let attributes = rt_route::RouteAttrs::new(hops.get(8..length.into())?);
    Some(hop(device, attributes))
}

fn hop(device: u32, attributes: rt_route::IterableRouteAttrs<'_>) -> Hop {
    // `get_via` finds nothing in netlink-bindings 0.3.5, which overlooks the family before the address.
    let via = || parse_ip(find_attr(attributes.get_buf(), RTA_VIA)?.get(2..)?);
    let tunnel = || match attributes.get_encap_type() {
        Ok(LWTUNNEL_ENCAP_IP | LWTUNNEL_ENCAP_IP6) => tunnel_key(attributes.get_encap().ok()?),
        _ => None,
    };
    Hop {
        device: Ifindex(device),
        gateway: attributes.get_gateway().ok().or_else(via),
        tunnel: tunnel(),
    }
}

fn tunnel_key(encapsulation: &[u8]) -> Option<TunnelKey> {
    let id = find_attr(encapsulation, LWTUNNEL_IP_ID).and_then(parse_be_u64);
    Some(TunnelKey {
        host: parse_ip(find_attr(encapsulation, LWTUNNEL_IP_DST)?)?,
        vni: Vni(id.unwrap_or(0) as u32 & 0xff_ffff),
    })
}

fn neighbor(kind: u16, payload: &[u8]) -> Option<Change> {
    let (header, attributes) = rt_neigh::OpGetneighDump::decode_reply(payload);
    if header.ndm_flags & libc::NTF_PROXY != 0 {
        return None;
    }
    let (index, state) = (
        Ifindex(header.ndm_ifindex.cast_unsigned()),
        header.ndm_state,
    );
    let (address, mac) = (
        attributes.get_dst().ok()?,
        mac(attributes.get_lladdr().ok()),
    );
    let is_resolved =
        kind == RTM_NEWNEIGH && state & (libc::NUD_INCOMPLETE | libc::NUD_FAILED) == 0;
    Some(match (i32::from(header.ndm_family), kind) {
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
    use crate::sys::netlink::tunnels::VXLAN_PORT;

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

    #[test]
    fn an_ipv4_route_may_have_an_ipv6_gateway() {
        let gateway: Ipv6Addr = "fe80::1".parse().unwrap();
        let via = [&(AF_INET6 as u16).to_ne_bytes()[..], &gateway.octets()].concat();
        let header = rt_route::Rtmsg {
            rtm_family: AF_INET as u8,
            rtm_type: libc::RTN_UNICAST,
            ..Default::default()
        };
        let message = [header.as_slice(), &attribute(RTA_VIA, &via)].concat();
        let Decoded::Change(Change::Route { route, .. }) = decode(RTM_NEWROUTE, 0, &message) else {
            panic!("the route is not decoded");
        };
        assert!(
            matches!(route.action, Action::Forward(hop) if hop.gateway == Some(gateway.into()))
        );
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
