//! The network sysctls that routing depends on, as this network namespace has them.

use std::fs::File;
use std::io::Read;

use crate::observe::routing::{Conntrack, Overlay, Sysctls};

/// `name` is a path under /proc/sys/net.
fn read(name: &str) -> Option<u64> {
    let mut buffer = [0; 32];
    let length = File::open(format!("/proc/sys/net/{name}"))
        .ok()?
        .read(&mut buffer)
        .ok()?;
    std::str::from_utf8(&buffer[..length])
        .ok()?
        .trim()
        .parse()
        .ok()
}

pub fn of_overlay(overlay: &Overlay) -> Sysctls {
    let device = overlay.name();
    let is_off = |name: &str| read(name) == Some(0);
    let mut sysctls = Sysctls::default();
    let (mut ipv4, mut ipv6) = (false, false);
    let ends = overlay
        .peers
        .first()
        .into_iter()
        .chain(overlay.peers.last());
    for range in ends.flat_map(|peer| &peer.ranges).chain(&overlay.on_link) {
        *(if range.addr().is_ipv4() {
            &mut ipv4
        } else {
            &mut ipv6
        }) = true;
    }

    // In IPv4 the device that a packet comes in on decides; `ip_forward` only writes them all.
    let mut entrances = [device]
        .into_iter()
        .chain(overlay.pod_bridge.as_deref())
        .filter(|_| ipv4);
    if let Some(entrance) =
        entrances.find(|entrance| is_off(&format!("ipv4/conf/{entrance}/forwarding")))
    {
        let own = || format!("net.ipv4.conf.{}.forwarding", entrance.replace('.', "/"));
        sysctls.forwarding_off = Some(if is_off("ipv4/ip_forward") {
            "net.ipv4.ip_forward".into()
        } else {
            own()
        });
    } else if ipv6
        && is_off("ipv6/conf/all/forwarding")
        && read(&format!("ipv6/conf/{device}/force_forwarding")) != Some(1)
    {
        sysctls.forwarding_off = Some("net.ipv6.conf.all.forwarding".into());
    }
    if !overlay.on_link.is_empty() || overlay.peers.iter().any(|peer| peer.entries.mac.is_none()) {
        let family = if ipv4 { "ipv4" } else { "ipv6" };
        sysctls.solicits_agent =
            read(&format!("{family}/neigh/{device}/app_solicit")).is_some_and(|tries| tries > 0);
    }
    sysctls
}

pub fn conntrack() -> Option<Conntrack> {
    Some(Conntrack {
        count: read("netfilter/nf_conntrack_count")?,
        max: read("netfilter/nf_conntrack_max")?,
    })
}
