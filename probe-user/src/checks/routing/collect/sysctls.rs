//! The network sysctls that routing depends on, as this network namespace has them.

use std::net::IpAddr;

use anyhow::Result;

use crate::base::errno::Errno;
use crate::checks::routing::state::Conntrack;
use crate::checks::routing::topology::{LinkSysctls, Overlay, Sysctls, Transport};
use crate::sys::route_lookup;
use crate::sys::sysctls::read;

/// Fails if no sysctl can be read, as when /proc is mounted with `subset=pid`.
pub fn require_sight() -> Result<()> {
    read("ipv4/ip_forward").map(drop)
}

pub fn of_overlay(overlay: &Overlay) -> Result<Sysctls> {
    let ends = overlay
        .paths
        .first()
        .into_iter()
        .chain(overlay.paths.last());
    let ranges = ends
        .flat_map(|path| &path.node.ranges)
        .chain(&overlay.on_link);
    let has_ipv4 = ranges.clone().any(|range| range.addr().is_ipv4());
    let has_ipv6 = ranges.clone().any(|range| range.addr().is_ipv6());

    let mut sysctls = Sysctls::default();
    if has_ipv4 {
        sysctls.forwarding_off = ipv4_forwarding_off(overlay)?;
    }
    if has_ipv6 && sysctls.forwarding_off.is_none() {
        sysctls.forwarding_off = ipv6_forwarding_off(overlay)?;
    }
    let lacks_neighbors = !overlay.transport.finds_peers_by_range()
        && overlay.paths.iter().any(|path| path.entries.mac.is_none());
    if !overlay.on_link.is_empty() || lacks_neighbors {
        let family = if has_ipv4 { "ipv4" } else { "ipv6" };
        let tries = read(&format!("{family}/neigh/{}/app_solicit", overlay.name()))?;
        sysctls.solicits_agent = tries > Some(0);
    }
    if overlay.pod_bridge.is_some() && (has_ipv4 || has_ipv6) {
        let name = if has_ipv4 {
            "bridge-nf-call-iptables"
        } else {
            "bridge-nf-call-ip6tables"
        };
        let is_on = read(&format!("bridge/{name}"))? > Some(0);
        sysctls.bridge_filter_off = (!is_on).then(|| format!("net.bridge.{name}"));
        let mut addresses = overlay.addresses.iter().map(|it| it.addr());
        sysctls.taken_for_broadcast = addresses.find(|it| is_broadcast(*it));
    }
    if let Transport::Weave { .. } = overlay.transport {
        for device in ["all", overlay.name()] {
            let mode = read(&format!("ipv4/conf/{device}/arp_ignore"))?;
            sysctls.ignores_arp_for_other_devices |= matches!(mode, Some(1 | 2 | 8));
        }
    }
    Ok(sysctls)
}

/// Turning forwarding off for the node turns it off on every link, and is a fault of its own.
pub fn of_pod_link(link: &str) -> Option<LinkSysctls> {
    let is_on = |device, name| Some(read(&format!("ipv4/conf/{device}/{name}")).ok()?? != 0);
    Some(LinkSysctls {
        forwarding: is_on(link, "forwarding")? || !is_on("all", "forwarding")?,
        proxy_arp: is_on(link, "proxy_arp")? || is_on("all", "proxy_arp")?,
    })
}

/// Asks the kernel, since the older of two routes for one address wins, and only the kernel knows
/// which is older. The kernel refuses to connect to a broadcast address.
fn is_broadcast(address: IpAddr) -> bool {
    address.is_ipv4() && route_lookup::route_error((address, 9).into()) == Some(Errno(libc::EACCES))
}

/// The ingress device's own sysctl decides. `ip_forward` only sets that sysctl on every device.
fn ipv4_forwarding_off(overlay: &Overlay) -> Result<Option<String>> {
    let device = match overlay.transport {
        Transport::PeerTunnels(_) => "all",
        _ => overlay.name(),
    };
    for entrance in [device].into_iter().chain(overlay.pod_bridge.as_deref()) {
        if read(&format!("ipv4/conf/{entrance}/forwarding"))? == Some(0) {
            let of_device = || format!("net.ipv4.conf.{}.forwarding", entrance.replace('.', "/"));
            return Ok(Some(forwarding_off(false)?.unwrap_or_else(of_device)));
        }
    }
    Ok(None)
}

fn ipv6_forwarding_off(overlay: &Overlay) -> Result<Option<String>> {
    let Some(sysctl) = forwarding_off(true)? else {
        return Ok(None);
    };
    let is_forced = read(&format!("ipv6/conf/{}/force_forwarding", overlay.name()))? == Some(1);
    Ok((!is_forced).then_some(sysctl))
}

/// The name of the sysctl that turns forwarding off for the whole node, if forwarding is off.
pub fn forwarding_off(ipv6: bool) -> Result<Option<String>> {
    let name = if ipv6 {
        "ipv6/conf/all/forwarding"
    } else {
        "ipv4/ip_forward"
    };
    Ok((read(name)? == Some(0)).then(|| format!("net.{}", name.replace('/', "."))))
}

pub fn conntrack() -> Option<Conntrack> {
    Some(Conntrack {
        count: read("netfilter/nf_conntrack_count").ok()??,
        max: read("netfilter/nf_conntrack_max").ok()??,
    })
}
