//! The output of `netvitals peers`: one peer's row, and the steps of the path to the peer.

use std::net::IpAddr;

use super::overlay::Verdict;
use super::pod_links;
use super::route_text::{decision_text, route_text};
use crate::base::tables::{Tables, Underlay};
use crate::base::text::{plural, roughly, some_of};
use crate::checks::routing::delivery::Tries;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Path, PodFault, Routing, Transport};
use crate::contract::peers::StepOutcome::{self, Failed, Passed, Pending, Skipped, Unanswered};
use crate::contract::peers::{Entry, Health, PathTest, PeerRow, Step};
use crate::contract::report::Cause;

/// A step's outcome and its detail.
type Answer = (StepOutcome, String);
type Steps = Vec<(&'static str, Answer)>;

/// False for a node that has left, and for a tunnel's entries for a peer that has a direct route.
pub fn is_listed(observations: &Observations, path: &Path, (verdict, _): Verdict) -> bool {
    let has_other_row = |host| {
        let is_routed = |it: &Overlay| {
            (it.with_host(host)).any(|at| it.paths[at].entries.routing == Routing::Tunnel)
        };
        (observations.overlays.values())
            .any(|it| it.transport.finds_peers_by_range() && is_routed(it))
    };
    verdict != Health::Direct
        || !(path.departed.is_some() || path.node.host.is_some_and(has_other_row))
}

pub fn row(overlay: &Overlay, path: &Path, (verdict, cause): Verdict) -> PeerRow {
    let entries = path.entries;
    let entry = |is_there: bool, is_needed: bool| match (is_there, is_needed) {
        (true, _) => Entry::Ok,
        (false, true) => Entry::Missing,
        (false, false) => Entry::None,
    };
    let required = overlay.transport.required_entries(path);
    let (has_mac, has_host) = (entries.mac.is_some(), entries.host.is_some());
    let rtt = path.evidence.rtt.filter(|_| verdict == Health::Ok);
    PeerRow {
        device: overlay.name().into(),
        host: path.node.host,
        gateway: entries.gateway,
        ranges: path.node.ranges.to_vec(),
        mac: path.node.mac.map(|mac| mac.to_string()),
        route: entry(entries.routing != Routing::Missing, true),
        neighbor: entry(has_mac && entries.gateway.is_some(), required.neighbor),
        fdb: entry(has_host && required.fdb, has_mac && required.fdb),
        tx_packets: path.volumes.outbound.packets,
        tx_bytes: path.volumes.outbound.bytes,
        rx_packets: path.volumes.inbound.packets,
        rx_bytes: path.volumes.inbound.bytes,
        rtt_seconds: rtt.map(|it| it.as_secs_f64()),
        verdict,
        cause,
        node: None,
    }
}

/// `is_probed` says whether probes can be sent to the peer.
pub fn path_test(
    tables: &Tables,
    overlay: &Overlay,
    path: &Path,
    row: PeerRow,
    is_probed: bool,
) -> PathTest {
    let (mut of_probes, mtu) = probe_steps(overlay, path);
    for (_, answer) in of_probes.iter_mut().filter(|_| !is_probed) {
        *answer = (Skipped, "no probe can be sent".into());
    }
    let steps = [table_steps(tables, overlay, path, &row), of_probes].concat();
    let awaits_cause = is_probed && row.verdict == Health::Unknown && path.silence().is_some();
    test(row, steps, mtu, awaits_cause)
}

pub(super) fn test(peer: PeerRow, steps: Steps, mtu: Option<u32>, awaits_cause: bool) -> PathTest {
    let step = |(name, (outcome, detail)): (&str, _)| Step {
        name: name.into(),
        outcome,
        detail,
    };
    PathTest {
        peer,
        complete: !awaits_cause && steps.iter().all(|(_, it)| it.0 != Pending),
        steps: steps.into_iter().map(step).collect(),
        mtu,
        pod: None,
    }
}

/// The steps from the tunnel and from the host to a pod of this node.
pub fn local_pod_test(observations: &Observations, address: IpAddr) -> Option<PathTest> {
    let (tables, pod) = (
        &observations.tables,
        observations.pods.with_address(address)?,
    );
    let overlay = observations.overlays.get(&pod.overlay)?;
    let fault = pod.fault.as_ref().map(|(fault, _)| fault);
    let (link, entrance) = (tables.name_of(pod.link), tables.name_of(pod.entrance));
    let of_link = match fault {
        Some(fault) if !matches!(fault, PodFault::Diverted { .. } | PodFault::NoRoute) => {
            (Failed, pod_links::fault_text(tables, pod, fault))
        }
        _ if pod.entrance == pod.link => (Passed, format!("{link} is up")),
        _ => (Passed, format!("{link} is up, on {entrance}")),
    };
    let way_in = |from_host| match pod.way_in(tables, overlay, from_host) {
        None => (Skipped, "there is no peer".into()),
        Some(way) => match way.route.filter(|_| way.device() == Some(pod.entrance)) {
            Some(route) => (Passed, route_text(tables, &route)),
            None => (Failed, decision_text(tables, &way) + " takes its packets"),
        },
    };
    let steps = vec![
        ("its link", of_link),
        ("route from other nodes", way_in(false)),
        ("route from this host", way_in(true)),
    ];
    let no_route = fault.filter(|it| **it == PodFault::NoRoute);
    let peer = PeerRow {
        route: no_route.map_or(Entry::Ok, |_| Entry::Missing),
        cause: fault.map(pod_links::cause),
        ..row_of_a_pod(link, address, fault.map_or(Health::Ok, |_| Health::Lost))
    };
    Some(test(peer, steps, None, false))
}

pub(super) fn row_of_a_pod(device: &str, address: IpAddr, verdict: Health) -> PeerRow {
    PeerRow {
        device: device.into(),
        host: None,
        gateway: None,
        ranges: vec![address.into()],
        mac: None,
        route: Entry::None,
        neighbor: Entry::None,
        fdb: Entry::None,
        tx_packets: 0,
        tx_bytes: 0,
        rx_packets: 0,
        rx_bytes: 0,
        rtt_seconds: None,
        verdict,
        cause: None,
        node: None,
    }
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn table_steps(tables: &Tables, overlay: &Overlay, path: &Path, row: &PeerRow) -> Steps {
    let (entries, device, outer) = (path.entries, overlay.name(), overlay.transport.outer());
    let (gateway, host) = (shown(entries.gateway), shown(entries.host));
    let (mac, ranges) = (shown(path.node.mac), some_of(&path.node.ranges));
    let is_by_range = overlay.transport.finds_peers_by_range();
    let link = match overlay.transport {
        _ if !overlay.link.up => (Failed, format!("{device} is down")),
        Transport::Direct => (
            Passed,
            format!("{device} is up, and pods have MTU {}", path.mtu),
        ),
        _ => (
            Passed,
            format!("{device} is up, on {outer} with MTU {}", overlay.link.mtu),
        ),
    };
    let route = match entries.routing {
        Routing::Tunnel if ranges.is_empty() => {
            (Passed, some_of(&overlay.on_link) + " dev " + device)
        }
        Routing::Tunnel if entries.reach.may_be_bgp() => {
            (Passed, format!("{ranges} via {host} dev {device}"))
        }
        Routing::Tunnel => (Passed, format!("{ranges} dev {device}")),
        Routing::Direct => (Skipped, "its pods are routed around the tunnel".into()),
        Routing::Missing if is_by_range => (Failed, format!("nothing leads to {ranges}")),
        Routing::Missing => (Failed, format!("no route goes via {gateway}")),
    };
    let route = detour_step(tables, path, row).unwrap_or(route);
    let mut steps = vec![("device", link), ("route", route)];
    let of_entry = |entry, key, [there, missing]: [String; 2]| match entry {
        Entry::Ok => (Passed, format!("{key} {there}")),
        Entry::Missing => (Failed, format!("{key} {missing}")),
        Entry::None => (Skipped, "there is none to look up".into()),
    };
    if !is_by_range {
        let neighbor = [format!("is at {mac}"), "has no MAC".into()];
        steps.push(("neighbor", of_entry(row.neighbor, &gateway, neighbor)));
        let fdb = [format!("is on {host}"), "has no host".into()];
        steps.push(("FDB entry", of_entry(row.fdb, &mac, fdb)));
    }
    let underlay = match entries.underlay {
        None => (Skipped, "its host is not known".into()),
        Some(Underlay::Local) => (Failed, "its host's address is one of ours".into()),
        Some(Underlay::NoRoute) => (Failed, "no route leads to its host".into()),
        Some(Underlay::Route(route)) => {
            let is_wrong = row.cause == Some(Cause::CidrOverlap) || route.hop().is_none();
            let outcome = if is_wrong { Failed } else { Passed };
            (outcome, route_text(tables, &route))
        }
    };
    steps.push(("route to the host", underlay));
    steps
}

fn detour_step(tables: &Tables, path: &Path, row: &PeerRow) -> Option<Answer> {
    let (detour, probes) = (path.detour.as_deref()?, &path.evidence.detour);
    let outcome = match row.cause {
        Some(Cause::RouteDiverted) => Failed,
        _ if probes.answers() => Passed,
        _ if detour.takes_probes && probes.silence().is_none() => Pending,
        _ => Unanswered,
    };
    let (by, part) = (decision_text(tables, &detour.by), detour.part);
    Some((outcome, format!("{by} takes {part} around the tunnel")))
}

/// The outcome is `silence` once `enough` probes are lost.
pub(super) fn of_probes(probes: &Tries, enough: u64, silence: StepOutcome) -> Answer {
    match probes.losses() {
        _ if probes.answers() => (Passed, "answered".into()),
        lost if lost >= enough => (silence, plural(lost, "probe") + " sent, none answered"),
        _ => (Pending, String::new()),
    }
}

fn probe_steps(overlay: &Overlay, path: &Path) -> (Steps, Option<u32>) {
    let evidence = &path.evidence;
    let crosses = evidence.probes.answered.is_some() && path.silence().is_none();
    let excusable = if crosses { Unanswered } else { Failed };
    let by_ip = |probes| match path.entries.takes_ip_probes {
        true => of_probes(probes, 2, excusable),
        false => (Skipped, "the peer has no address to send it to".into()),
    };
    let tunnel = match evidence.rtt.filter(|_| crosses) {
        Some(rtt) => (Passed, format!("answered in {}", roughly(rtt))),
        None => of_probes(&evidence.probes, 6, Failed),
    };
    let (full_size, mtu) = size_step(overlay, path, tunnel.0);
    let host = match path.entries.host {
        Some(_) => of_probes(&evidence.host, 4, excusable),
        None => (Skipped, "its host is not known".into()),
    };
    let mut steps = vec![("host, directly", host)];
    let names = match overlay.transport {
        _ if path.departed.is_some() => return (steps, mtu),
        Transport::Direct => [
            "pod network",
            "ping in the pod network",
            "TCP in the pod network",
        ],
        _ => ["tunnel", "ping in the tunnel", "TCP in the tunnel"],
    };
    let answers = [tunnel, by_ip(&evidence.echo), by_ip(&evidence.tcp)];
    match path.entries.reach.is_host() {
        true => steps.push(("its pods' addresses", range_step(path))),
        false => steps.extend(names.into_iter().zip(answers)),
    }
    steps.push(("full-size packet", full_size));
    if path.entries.health_endpoint.is_some() {
        steps.push(("health endpoint", of_probes(&evidence.range, 3, excusable)));
    }
    (steps, mtu)
}

/// Also returns the largest outer packet that is known to pass.
fn size_step(overlay: &Overlay, path: &Path, of_small: StepOutcome) -> (Answer, Option<u32>) {
    let evidence = &path.evidence;
    let overhead = (path.node.host).map_or(0, |it| overlay.transport.overhead(it));
    let needed = path.mtu + overhead;
    let takes_any = path.entries.takes_ip_probes || path.takes_neighbor_probes;
    let (outcome, detail) = match evidence.largest.map(|(inner, _)| inner + overhead) {
        _ if evidence.full_size.answers() => {
            return ((Passed, format!("{needed} bytes pass")), Some(needed));
        }
        Some(largest) => {
            let detail = format!("{needed} bytes are needed, but at most {largest} pass");
            return ((Failed, detail), Some(largest));
        }
        None if of_small == Failed => (Skipped, "not even small packets pass"),
        None if path.ignores_ping() || !takes_any => (
            Skipped,
            "the peer answers no probe that could have that size",
        ),
        None if evidence.too_large.lost().is_some() => (Pending, ""),
        None => return (of_probes(&evidence.full_size, 6, Unanswered), None),
    };
    ((outcome, detail.into()), None)
}

fn range_step(path: &Path) -> Answer {
    if path.evidence.range.answers() {
        (Passed, "answered".into())
    } else if path.range_silence().or(path.silence()).is_some() {
        (Failed, "none answers".into())
    } else if path.is_scan_exhausted() && path.evidence.range.losses() >= 6 {
        (Unanswered, "none answers, as when it has no pod".into())
    } else {
        (Pending, String::new())
    }
}
