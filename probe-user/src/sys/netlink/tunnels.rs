//! Decodes the settings of tunnel devices, which are the value of `IFLA_INFO_DATA`.

use netlink_bindings::rt_link::{LinkinfoGeneveAttrs, LinkinfoIptunAttrs};
use netlink_bindings::utils::{find_attr, parse_be_u16, parse_ip, parse_u8, parse_u32};

use crate::base::net::{Ifindex, Vni};
use crate::base::tables::{LinkKind, PeerTunnel, Vxlan, Wrapping};

// From `linux/if_link.h`. netlink-bindings 0.3.5 has no VXLAN.
const VXLAN_ID: u16 = 1;
const VXLAN_LINK: u16 = 3;
const VXLAN_LOCAL: u16 = 4;
const VXLAN_LEARNING: u16 = 7;
const VXLAN_PROXY: u16 = 11;
const VXLAN_L2MISS: u16 = 13;
const VXLAN_L3MISS: u16 = 14;
pub(super) const VXLAN_PORT: u16 = 15;
const VXLAN_LOCAL6: u16 = 17;
const VXLAN_COLLECT_METADATA: u16 = 25;

// From `linux/if_tunnel.h`.
const TUNNEL_ENCAP_NONE: u16 = 0;
const TUNNEL_ENCAP_GUE: u16 = 2;

pub fn vxlan(settings: &[u8]) -> Option<Vxlan> {
    let get = |kind| find_attr(settings, kind);
    let is_set = |kind| get(kind).and_then(parse_u8).is_some_and(|it| it != 0);
    let source = get(VXLAN_LOCAL).or(get(VXLAN_LOCAL6)).and_then(parse_ip);
    Some(Vxlan {
        vni: Vni(get(VXLAN_ID).and_then(parse_u32).unwrap_or_default()),
        port: parse_be_u16(get(VXLAN_PORT)?)?,
        source: source.filter(|source| !source.is_unspecified()),
        uplink: get(VXLAN_LINK).and_then(parse_u32).map(Ifindex),
        learning: is_set(VXLAN_LEARNING),
        flow_based: is_set(VXLAN_COLLECT_METADATA),
        proxy: is_set(VXLAN_PROXY),
        reports_misses: is_set(VXLAN_L2MISS) || is_set(VXLAN_L3MISS),
    })
}

pub fn geneve(settings: &[u8]) -> Option<LinkKind> {
    let settings = LinkinfoGeneveAttrs::new(settings);
    let port = settings.get_port().ok()?;
    if settings.get_collect_metadata().is_ok() {
        return Some(LinkKind::Geneve { port });
    }
    let host = match settings.get_remote() {
        Ok(ipv4) => ipv4.into(),
        Err(_) => parse_ip(settings.get_remote6().ok()?)?,
    };
    let wrapping = Wrapping::Geneve { port };
    Some(LinkKind::PeerTunnel(PeerTunnel { host, wrapping }))
}

/// For ipip and ip6tnl, which number their attributes alike. `None` for a flow-based device, and
/// for the unused `ip6tnl0` that the module creates.
pub fn ipip(settings: &[u8]) -> Option<LinkKind> {
    let settings = LinkinfoIptunAttrs::new(settings);
    let host = settings.get_remote().ok()?;
    if settings.get_collect_metadata().is_ok() {
        return None;
    }
    if host.is_unspecified() {
        let source = settings.get_local().ok().filter(|it| !it.is_unspecified());
        return host.is_ipv4().then_some(LinkKind::Ipip { source });
    }
    let wrapping = match settings.get_encap_type().unwrap_or(TUNNEL_ENCAP_NONE) {
        TUNNEL_ENCAP_NONE if host.is_ipv4() => Wrapping::Ipip,
        TUNNEL_ENCAP_NONE => Wrapping::Ipv6,
        kind => Wrapping::Udp {
            port: settings.get_encap_dport().ok()?,
            is_gue: kind == TUNNEL_ENCAP_GUE,
        },
    };
    Some(LinkKind::PeerTunnel(PeerTunnel { host, wrapping }))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::sys::netlink::attribute;

    // From `linux/if_link.h` and `linux/if_tunnel.h`.
    const GENEVE_PORT: u16 = 5;
    const GENEVE_COLLECT_METADATA: u16 = 6;
    const GENEVE_REMOTE6: u16 = 7;
    const IPTUN_REMOTE: u16 = 3;
    const IPTUN_ENCAP_TYPE: u16 = 15;
    const IPTUN_ENCAP_DPORT: u16 = 18;

    const HOST: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 7);

    fn to_host(wrapping: Wrapping) -> Option<LinkKind> {
        let host = HOST.into();
        Some(LinkKind::PeerTunnel(PeerTunnel { host, wrapping }))
    }

    #[test]
    fn geneve_is_flow_based_or_leads_to_one_peer() {
        let port = 6081_u16;
        let with = |other| geneve(&[attribute(GENEVE_PORT, &port.to_be_bytes()), other].concat());
        assert_eq!(
            with(attribute(GENEVE_COLLECT_METADATA, &[])),
            Some(LinkKind::Geneve { port })
        );
        assert_eq!(
            with(attribute(GENEVE_REMOTE6, &HOST.octets())),
            to_host(Wrapping::Geneve { port })
        );
    }

    #[test]
    fn an_ip_tunnel_is_plain_or_wrapped_in_udp() {
        let remote = attribute(IPTUN_REMOTE, &HOST.octets());
        assert_eq!(ipip(&remote), to_host(Wrapping::Ipv6));
        let (port, is_gue) = (5555_u16, true);
        let in_udp = [
            remote,
            attribute(IPTUN_ENCAP_TYPE, &TUNNEL_ENCAP_GUE.to_ne_bytes()),
            attribute(IPTUN_ENCAP_DPORT, &port.to_be_bytes()),
        ];
        assert_eq!(
            ipip(&in_udp.concat()),
            to_host(Wrapping::Udp { port, is_gue })
        );
    }
}
