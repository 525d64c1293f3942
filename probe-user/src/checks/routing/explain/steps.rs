//! The output of `netvitals peers`: one peer's row, and the steps of the path to the peer.

use std::net::IpAddr;

use super::pod_links;
use super::route_text::{decision_text, route_text};
use crate::base::tables::{Action, Tables, Underlay};
use crate::base::text::{plural, roughly, some_of};
use crate::checks::routing::delivery::Tries;
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::{Overlay, Path, PodFault, Routing, Transport};
use crate::contract::peers::{Entry, Health, PathTest, PeerRow, Step, StepOutcome as Outcome};
use crate::contract::report::Cause;

/// False for a node that has left, and for a tunnel's entries for a peer that has a direct route.
pub fn is_listed(
    observations: &Observations,
    path: &Path,
    (verdict, _): (Health, Option<Cause>),
) -> bool {
    let has_other_row = || {
        let others = observations
            .overlays
            .values()
            .filter(|it| it.transport.finds_peers_by_range());
        let mut paths = others.flat_map(|it| {
            path.node
                .host
                .into_iter()
                .flat_map(|host| it.with_host(host))
                .map(|at| &it.paths[at])
        });
        paths.any(|it| it.entries.routing == Routing::Tunnel)
    };
    verdict != Health::Direct || !(path.departed.is_some() || has_other_row())
}

pub fn row(overlay: &Overlay, path: &Path, (verdict, cause): (Health, Option<Cause>)) -> PeerRow {
    let entries = path.entries;
    let entry = |is_there: bool, is_needed: bool| match (is_there, is_needed) {
        (true, _) => Entry::Ok,
        (false, true) => Entry::Missing,
        (false, false) => Entry::None,
    };
    let required = overlay.transport.required_entries(path);
    PeerRow {
        device: overlay.name().into(),
        host: path.node.host,
        gateway: entries.gateway,
        ranges: path.node.ranges.to_vec(),
        mac: path.node.mac.map(|mac| mac.to_string()),
        route: entry(entries.routing != Routing::Missing, true),
        neighbor: entry(
            entries.mac.is_some() && entries.gateway.is_some(),
            required.neighbor,
        ),
        fdb: entry(
            entries.host.is_some() && required.fdb,
            entries.mac.is_some() && required.fdb,
        ),
        tx_packets: path.volumes.outbound.packets,
        tx_bytes: path.volumes.outbound.bytes,
        rx_packets: path.volumes.inbound.packets,
        rx_bytes: path.volumes.inbound.bytes,
        rtt_seconds: path
            .evidence
            .rtt
            .filter(|_| verdict == Health::Ok)
            .map(|rtt| rtt.as_secs_f64()),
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
    let mut steps: Vec<_> = table_steps(tables, overlay, path, &row)
        .into_iter()
        .map(step)
        .collect();
    let (probe_steps, mtu) = probe_steps(overlay, path);
    let not_sent = |(name, _)| (name, (Outcome::Skipped, "no probe can be sent".into()));
    steps.extend(
        probe_steps
            .into_iter()
            .map(|probe| if is_probed { probe } else { not_sent(probe) })
            .map(step),
    );

    let awaits_cause = is_probed && row.verdict == Health::Unknown && path.silence().is_some();
    let complete = !awaits_cause && steps.iter().all(|step| step.outcome != Outcome::Pending);
    PathTest {
        peer: row,
        steps,
        mtu,
        complete,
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
    let link = tables.name_of(pod.link);
    let mut steps = vec![match fault {
        Some(fault) if !matches!(fault, PodFault::Diverted { .. } | PodFault::NoRoute) => (
            "its link",
            (Outcome::Failed, pod_links::fault_text(tables, pod, fault)),
        ),
        _ if pod.entrance == pod.link => ("its link", (Outcome::Passed, format!("{link} is up"))),
        _ => (
            "its link",
            (
                Outcome::Passed,
                format!("{link} is up, on {}", tables.name_of(pod.entrance)),
            ),
        ),
    }];
    for (name, from_host) in [
        ("route from other nodes", false),
        ("route from this host", true),
    ] {
        steps.push((
            name,
            match pod.way_in(tables, overlay, from_host) {
                None => (Outcome::Skipped, "there is no peer".into()),
                Some(way) if way.device() == Some(pod.entrance) => (
                    Outcome::Passed,
                    way.route
                        .map(|it| route_text(tables, &it))
                        .unwrap_or_default(),
                ),
                Some(way) => (
                    Outcome::Failed,
                    format!("{} takes its packets", decision_text(tables, &way)),
                ),
            },
        ));
    }
    let peer = PeerRow {
        device: link.into(),
        host: None,
        gateway: None,
        ranges: vec![address.into()],
        mac: None,
        route: if fault == Some(&PodFault::NoRoute) {
            Entry::Missing
        } else {
            Entry::Ok
        },
        neighbor: Entry::None,
        fdb: Entry::None,
        tx_packets: 0,
        tx_bytes: 0,
        rx_packets: 0,
        rx_bytes: 0,
        rtt_seconds: None,
        verdict: if fault.is_some() {
            Health::Lost
        } else {
            Health::Ok
        },
        cause: fault.map(pod_links::cause),
        node: None,
    };
    Some(PathTest {
        peer,
        steps: steps.into_iter().map(step).collect(),
        mtu: None,
        complete: true,
        pod: None,
    })
}

fn step((name, (outcome, detail)): (&str, (Outcome, String))) -> Step {
    Step {
        name: name.into(),
        outcome,
        detail,
    }
}

type Steps = Vec<(&'static str, (Outcome, String))>;

fn table_steps(tables: &Tables, overlay: &Overlay, path: &Path, row: &PeerRow) -> Steps {
    let (entries, device) = (path.entries, overlay.name());
    let shown = |value: Option<String>| value.unwrap_or_default();
    let (gateway, mac) = (
        shown(entries.gateway.map(|gateway| gateway.to_string())),
        shown(row.mac.clone()),
    );
    let of_entry = |entry, there: String, missing: String| match entry {
        Entry::Ok => (Outcome::Passed, there),
        Entry::Missing => (Outcome::Failed, missing),
        Entry::None => (Outcome::Skipped, "there is none to look up".into()),
    };
    let link = match overlay.link.up {
        true if overlay.transport == Transport::Direct => (
            Outcome::Passed,
            format!("{device} is up, and pods have MTU {}", path.mtu),
        ),
        true => (
            Outcome::Passed,
            format!(
                "{device} is up, on {} with MTU {}",
                overlay.transport.outer(),
                overlay.link.mtu
            ),
        ),
        false => (Outcome::Failed, format!("{device} is down")),
    };
    let detour = path.detour.as_deref().map(|detour| {
        let outcome = match (row.cause, path.evidence.detour.answers()) {
            (Some(Cause::RouteDiverted), _) => Outcome::Failed,
            (_, true) => Outcome::Passed,
            _ if detour.takes_probes && path.evidence.detour.silence().is_none() => {
                Outcome::Pending
            }
            _ => Outcome::Unanswered,
        };
        (
            outcome,
            format!(
                "{} takes {} around the tunnel",
                decision_text(tables, &detour.by),
                detour.part
            ),
        )
    });
    let route = match entries.routing {
        Routing::Tunnel if path.node.ranges.is_empty() => (
            Outcome::Passed,
            format!("{} dev {device}", some_of(&overlay.on_link)),
        ),
        Routing::Tunnel if entries.reach.may_be_bgp() => (
            Outcome::Passed,
            format!(
                "{} via {} dev {device}",
                some_of(&path.node.ranges),
                shown(entries.host.map(|it| it.to_string()))
            ),
        ),
        Routing::Tunnel => (
            Outcome::Passed,
            format!("{} dev {device}", some_of(&path.node.ranges)),
        ),
        Routing::Direct => (
            Outcome::Skipped,
            "its pods are routed around the tunnel".into(),
        ),
        Routing::Missing if overlay.transport.finds_peers_by_range() => (
            Outcome::Failed,
            format!("nothing leads to {}", some_of(&path.node.ranges)),
        ),
        Routing::Missing => (Outcome::Failed, format!("no route goes via {gateway}")),
    };
    let underlay = match entries.underlay {
        None => (Outcome::Skipped, "its host is not known".into()),
        Some(Underlay::Local) => (Outcome::Failed, "its host's address is one of ours".into()),
        Some(Underlay::NoRoute) => (Outcome::Failed, "no route leads to its host".into()),
        Some(Underlay::Route(route)) => {
            let is_wrong = row.cause == Some(Cause::CidrOverlap)
                || !matches!(route.action, Action::Forward(_));
            (
                if is_wrong {
                    Outcome::Failed
                } else {
                    Outcome::Passed
                },
                route_text(tables, &route),
            )
        }
    };
    let host = shown(entries.host.map(|host| host.to_string()));
    if overlay.transport.finds_peers_by_range() {
        return vec![
            ("device", link),
            ("route", detour.unwrap_or(route)),
            ("route to the host", underlay),
        ];
    }
    vec![
        ("device", link),
        ("route", detour.unwrap_or(route)),
        (
            "neighbor",
            of_entry(
                row.neighbor,
                format!("{gateway} is at {mac}"),
                format!("{gateway} has no MAC"),
            ),
        ),
        (
            "FDB entry",
            of_entry(
                row.fdb,
                format!("{mac} is on {host}"),
                format!("{mac} has no host"),
            ),
        ),
        ("route to the host", underlay),
    ]
}

fn probe_steps(overlay: &Overlay, path: &Path) -> (Steps, Option<u32>) {
    let evidence = &path.evidence;
    let crosses = evidence.probes.answered.is_some() && path.silence().is_none();
    let of_history = |history: &Tries, enough: u64, silence: Outcome| match (
        history.answers(),
        history.losses(),
    ) {
        (true, _) => (Outcome::Passed, "answered".into()),
        (false, losses) if losses >= enough => (
            silence,
            format!("{} sent, none answered", plural(losses, "probe")),
        ),
        _ => (Outcome::Pending, String::new()),
    };
    let excusable = if crosses {
        Outcome::Unanswered
    } else {
        Outcome::Failed
    };
    let by_ip = |history| match path.entries.takes_ip_probes {
        true => of_history(history, 2, excusable),
        false => (
            Outcome::Skipped,
            "the peer has no address to send it to".into(),
        ),
    };
    let tunnel = match evidence.rtt.filter(|_| crosses) {
        Some(rtt) => (Outcome::Passed, format!("answered in {}", roughly(rtt))),
        None => of_history(&evidence.probes, 6, Outcome::Failed),
    };

    let overhead = path
        .node
        .host
        .map_or(0, |host| overlay.transport.overhead(host));
    let needed = path.mtu + overhead;
    let (full_size, mtu) = match (evidence.full_size.answers(), evidence.largest) {
        (true, _) => (
            (Outcome::Passed, format!("{needed} bytes pass")),
            Some(needed),
        ),
        (false, Some((inner, _))) => {
            let largest = inner + overhead;
            (
                (
                    Outcome::Failed,
                    format!("{needed} bytes are needed, but at most {largest} pass"),
                ),
                Some(largest),
            )
        }
        (false, None) if tunnel.0 == Outcome::Failed => (
            (Outcome::Skipped, "not even small packets pass".into()),
            None,
        ),
        (false, None)
            if path.ignores_ping()
                || !(path.entries.takes_ip_probes || path.takes_neighbor_probes) =>
        {
            (
                (
                    Outcome::Skipped,
                    "the peer answers no probe that could have that size".into(),
                ),
                None,
            )
        }
        (false, None) if evidence.too_large.lost().is_some() => {
            ((Outcome::Pending, String::new()), None)
        }
        (false, None) => (
            of_history(&evidence.full_size, 6, Outcome::Unanswered),
            None,
        ),
    };
    let host = match path.entries.host {
        Some(_) => of_history(&evidence.host, 4, excusable),
        None => (Outcome::Skipped, "its host is not known".into()),
    };
    let mut steps = vec![("host, directly", host)];
    if path.entries.reach.is_host() {
        steps.push(("its pods' addresses", range_step(path)));
    } else {
        let names = match overlay.transport {
            Transport::Direct => [
                "pod network",
                "ping in the pod network",
                "TCP in the pod network",
            ],
            _ => ["tunnel", "ping in the tunnel", "TCP in the tunnel"],
        };
        steps.extend(
            names
                .into_iter()
                .zip([tunnel, by_ip(&evidence.echo), by_ip(&evidence.tcp)]),
        );
    }
    steps.push(("full-size packet", full_size));
    steps.extend(
        path.entries
            .health_endpoint
            .map(|_| ("health endpoint", of_history(&evidence.range, 3, excusable))),
    );
    if path.departed.is_some() {
        steps.truncate(1);
    }
    (steps, mtu)
}

fn range_step(path: &Path) -> (Outcome, String) {
    if path.evidence.range.answers() {
        (Outcome::Passed, "answered".into())
    } else if path.range_silence().or(path.silence()).is_some() {
        (Outcome::Failed, "none answers".into())
    } else if path.is_scan_exhausted() && path.evidence.range.losses() >= 6 {
        (
            Outcome::Unanswered,
            "none answers, as when it has no pod".into(),
        )
    } else {
        (Outcome::Pending, String::new())
    }
}
