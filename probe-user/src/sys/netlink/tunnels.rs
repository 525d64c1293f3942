//! From the settings of a tunnel device to its kind.

use super::attributes::Attributes;
use crate::base::net::{Ifindex, Vni};
use crate::base::tables::{LinkKind, PeerTunnel, Vxlan, Wrapping};

/// From `linux/if_link.h` and `linux/if_tunnel.h`, which libc does not carry.
pub(super) mod number {
    pub const VXLAN_ID: u16 = 1;
    pub const VXLAN_LINK: u16 = 3;
    pub const VXLAN_LOCAL: u16 = 4;
    pub const VXLAN_LEARNING: u16 = 7;
    pub const VXLAN_PROXY: u16 = 11;
    pub const VXLAN_L2MISS: u16 = 13;
    pub const VXLAN_L3MISS: u16 = 14;
    pub const VXLAN_PORT: u16 = 15;
    pub const VXLAN_LOCAL6: u16 = 17;
    pub const VXLAN_COLLECT_METADATA: u16 = 25;
    pub const GENEVE_REMOTE: u16 = 2;
    pub const GENEVE_PORT: u16 = 5;
    pub const GENEVE_COLLECT_METADATA: u16 = 6;
    pub const GENEVE_REMOTE6: u16 = 7;
    pub const IPIP_LOCAL: u16 = 2;
    pub const IPIP_REMOTE: u16 = 3;
    pub const IPIP_ENCAP_TYPE: u16 = 15;
    pub const IPIP_ENCAP_PORT: u16 = 18;
    pub const IPIP_COLLECT_METADATA: u16 = 19;
    pub const ENCAP_NONE: u16 = 0;
    pub const ENCAP_GUE: u16 = 2;
}

pub fn vxlan(data: Attributes<'_>) -> Option<Vxlan> {
    let source = data
        .address(number::VXLAN_LOCAL)
        .or_else(|| data.address(number::VXLAN_LOCAL6));
    Some(Vxlan {
        vni: Vni(data.number(number::VXLAN_ID).unwrap_or_default()),
        port: u16::from_be_bytes(data.array(number::VXLAN_PORT)?),
        source: source.filter(|source| !source.is_unspecified()),
        uplink: data.number(number::VXLAN_LINK).map(Ifindex),
        learning: data.is_set(number::VXLAN_LEARNING),
        flow_based: data.is_set(number::VXLAN_COLLECT_METADATA),
        proxy: data.is_set(number::VXLAN_PROXY),
        reports_misses: data.is_set(number::VXLAN_L2MISS) || data.is_set(number::VXLAN_L3MISS),
    })
}

pub fn geneve(data: Attributes<'_>) -> Option<LinkKind> {
    let port = u16::from_be_bytes(data.array(number::GENEVE_PORT)?);
    if data.get(number::GENEVE_COLLECT_METADATA).is_some() {
        return Some(LinkKind::Geneve { port });
    }
    let host = (data.address(number::GENEVE_REMOTE)).or(data.address(number::GENEVE_REMOTE6))?;
    let wrapping = Wrapping::Geneve { port };
    Some(LinkKind::PeerTunnel(PeerTunnel { host, wrapping }))
}

/// `None` for a flow-based device, and for the idle one that ip6tnl makes.
pub fn ipip(data: Attributes<'_>) -> Option<LinkKind> {
    let host = data.address(number::IPIP_REMOTE)?;
    if data.get(number::IPIP_COLLECT_METADATA).is_some() {
        return None;
    }
    if host.is_unspecified() {
        let source = data
            .address(number::IPIP_LOCAL)
            .filter(|it| !it.is_unspecified());
        return host.is_ipv4().then_some(LinkKind::Ipip { source });
    }
    let wrapping = match data.array(number::IPIP_ENCAP_TYPE).map(u16::from_ne_bytes) {
        None | Some(number::ENCAP_NONE) if host.is_ipv4() => Wrapping::Ipip,
        None | Some(number::ENCAP_NONE) => Wrapping::Ipv6,
        Some(kind) => Wrapping::Udp {
            port: u16::from_be_bytes(data.array(number::IPIP_ENCAP_PORT)?),
            is_gue: kind == number::ENCAP_GUE,
        },
    };
    Some(LinkKind::PeerTunnel(PeerTunnel { host, wrapping }))
}
