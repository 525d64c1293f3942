//! Which probes one visit to a peer sends.

use std::time::Duration;

use super::{
    EACH_ROUND, LOSSES_AFTER_EVERY_KIND, ROUTINE, SWEEP_RATE, beyond_host, has_stopped_replying,
    knows_host,
};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::{AS_CONTROL, FLOWS, Method, Probe, Size, Tries};
use crate::checks::routing::topology::{Overlay, Path, Reach};

/// How long an answer to a TCP probe shows that the peer's firewall admits them.
const TCP_ADMITTED_FOR: Duration = Duration::from_secs(60);

/// The pods fail, and none of `probes` has lately shown that their way works.
pub(super) fn is_in_question(path: &Path, probes: &Tries, now: Moment) -> bool {
    path.evidence.do_pods_fail() && !(probes.answers() && probes.answered_since(now - ROUTINE))
}

pub(super) fn doubts_tcp(path: &Path, now: Moment) -> bool {
    path.entries.takes_ip_probes
        && !path.entries.reach.is_host()
        && is_in_question(path, &path.evidence.tcp, now)
}

const fn small(method: Method) -> Probe {
    Probe::of(method, Size::Small)
}

const fn full(method: Method) -> Probe {
    Probe::of(method, Size::Full)
}

/// Probes on `count` flows. Each visit starts at a different flow, so that no flow is always last.
fn flows(path: &Path, count: u8) -> impl Iterator<Item = Probe> {
    let first = path.evidence.visits.count.wrapping_mul(7) as u8;
    (0..count).map(move |step| Probe {
        flow: first.wrapping_add(step) % FLOWS,
        ..small(Method::Flow)
    })
}

pub(super) fn probes(
    overlay: &Overlay,
    path: &Path,
    is_mass_outage: bool,
    now: Moment,
) -> Vec<Probe> {
    if path.departed.is_some() {
        return [Method::HostEcho, Method::HostTcp].map(small).into();
    }
    let mut probes = match is_mass_outage.then(|| fewest_probes(path, now)).flatten() {
        Some(probes) => probes,
        None => tunnel_probes(overlay, path, now),
    };
    // The other address is probed first, so that its answer arrives before the neighbor probe times
    // out.
    if probes.contains(&small(Method::Neighbor)) && may_answer_elsewhere(path) {
        probes.insert(0, small(Method::OtherAddress));
    }
    probes.extend(beyond_host::probes(path));
    let asks_about_forwarding =
        beyond_host::forwarding_probe(path, is_first_of_few(overlay, path), now);
    probes.extend(asks_about_forwarding.filter(|_| !has_stopped_replying(path, now)));
    if path.has_detour_to_probe() {
        probes.push(small(Method::DetourEcho));
        probes.extend((!path.evidence.detour.answers()).then_some(small(Method::DetourTcp)));
    }
    probes
}

/// A lost probe means more if the peer answered its kind while it was healthy. Few peers leave room
/// to find that out at once.
fn is_first_of_few(overlay: &Overlay, path: &Path) -> bool {
    path.evidence.visits.count == 0 && overlay.paths.len() <= 2 * SWEEP_RATE
}

fn prefers_echo(path: &Path) -> bool {
    path.evidence.full_size_method == Some(Method::Echo)
}

/// A silent peer's other address is probed at the first visit, and then at every fourth visit.
fn may_answer_elsewhere(path: &Path) -> bool {
    let (evidence, visits) = (&path.evidence, path.evidence.visits);
    evidence.probes.lost().is_some()
        && (evidence.neighbor.lost().is_none() || visits.count % 4 == 2)
        && path.probed_addresses().1.is_some()
}

/// When many peers are lost, the first visit sends all the probes that a cause needs, and later
/// visits only one or two.
fn fewest_probes(path: &Path, now: Moment) -> Option<Vec<Probe>> {
    let evidence = &path.evidence;
    if !path.takes_neighbor_probes
        || !path.entries.takes_ip_probes
        || evidence.too_large.lost().is_some()
    {
        return None;
    }
    let methods: &[Method] = match path.silence() {
        Some(_) if knows_host(path) && !path.host_has_just_returned() => {
            match evidence.visits.count % 4 {
                0 if prefers_echo(path) || evidence.echo.answered.is_some() => {
                    &[Method::Neighbor, Method::Echo]
                }
                1 => &[Method::Neighbor, Method::HostEcho],
                3 if path.host_is_silent() => &[Method::Neighbor, Method::HostTcp],
                _ if prefers_echo(path) => &[Method::Echo],
                _ => &[Method::Neighbor],
            }
        }
        _ if evidence.probes.lost().is_some() || has_stopped_replying(path, now) => &[
            Method::Neighbor,
            Method::Echo,
            Method::HostEcho,
            Method::HostTcp,
        ],
        _ => return None,
    };
    Some(methods.iter().copied().map(small).collect())
}

/// Adds the probes of a loss measurement to a visit.
pub(super) fn add_loss_probes(path: &Path, probes: &mut Vec<Probe>, now: Moment) {
    let evidence = &path.evidence;
    if path.entries.takes_ip_probes && evidence.loss.takes_flows() {
        probes.retain(|probe| probe.method != Method::Flow);
        probes.extend(flows(path, FLOWS / 2));
        let control = Probe {
            flow: AS_CONTROL,
            ..small(Method::Tcp)
        };
        probes.extend(
            [control; 2]
                .into_iter()
                .filter(|_| !path.takes_neighbor_probes),
        );
    } else if evidence.full_size.answered_since(now - ROUTINE) {
        let neighbor = probes
            .iter_mut()
            .find(|probe| probe.method == Method::Neighbor);
        neighbor
            .into_iter()
            .for_each(|probe| probe.size = Size::Small);
    }
}

/// An ARP reply does not say which request it answers, so a visit has at most one neighbor probe.
/// The neighbor probe is small only if a ping cannot be the control.
fn tunnel_probes(overlay: &Overlay, path: &Path, now: Moment) -> Vec<Probe> {
    let evidence = &path.evidence;
    let (by_neighbor, by_ip) = (path.takes_neighbor_probes, path.entries.takes_ip_probes);
    // Until the peer's MAC is known a probe is a broadcast, which should be small.
    if path.entries.reach == Reach::AcrossBridge && evidence.visits.count == 0 {
        return vec![small(Method::Neighbor)];
    }
    let mut probes = Vec::new();
    let mut add = |wanted: bool, probe: Probe| {
        if wanted && !probes.contains(&probe) {
            probes.push(probe);
        }
    };

    let is_quiet = evidence.probes.lost().is_some();
    // On a path with an MTU problem, lost probes are expected until small probes are lost too.
    let may_be_cut_off = evidence.probes.losses()
        > if evidence.too_large.lost().is_some() {
            2
        } else {
            0
        };
    // Once every kind of probe has been tried, the kinds take turns.
    let in_turn = |turn| {
        evidence.probes.losses() < LOSSES_AFTER_EVERY_KIND
            || path.host_has_just_returned()
            || evidence.visits.count % 4 == turn
    };
    if !is_quiet && evidence.full_size.lost().is_none() {
        let method = if by_ip && (prefers_echo(path) || !by_neighbor) {
            Method::Echo
        } else {
            Method::Neighbor
        };
        add(by_ip || by_neighbor, full(method));
        let tcp = &evidence.tcp;
        let is_settled =
            tcp.is_ignored() || (tcp.answers() && tcp.answered_since(now - TCP_ADMITTED_FOR));
        let do_pods_talk = evidence.pods.answers() && evidence.pods.answered > evidence.visits.last;
        add(
            by_ip && !is_settled && (do_pods_talk || is_first_of_few(overlay, path)),
            small(Method::Tcp),
        );
    } else if by_ip && evidence.echo.lost().is_none() {
        add(true, small(Method::Echo));
        add(true, full(Method::Echo));
        add(by_neighbor, full(Method::Neighbor));
    } else {
        add(
            by_neighbor,
            if is_quiet || !evidence.neighbor.answered_since(now - 2 * EACH_ROUND) {
                small(Method::Neighbor)
            } else {
                full(Method::Neighbor)
            },
        );
        add(
            by_ip && (in_turn(0) || !by_neighbor || prefers_echo(path)),
            small(Method::Echo),
        );
        if may_be_cut_off && by_ip {
            add(in_turn(1), small(Method::Tcp));
            add(
                in_turn(2)
                    && path.entries.reach == Reach::Neighbor
                    && path
                        .entries
                        .gateway
                        .is_some_and(|gateway| gateway.is_ipv6()),
                small(Method::Expiry),
            );
        }
    }

    // One flow probe per visit looks for a bad ECMP path, on peers where that could hurt.
    let wants_flow = match is_quiet {
        true => in_turn(3),
        false if overlay.paths.len() <= 2 * SWEEP_RATE => true,
        // The first sweep skips flow probes, so that it finishes sooner.
        false => evidence.is_busy(now) && evidence.visits.count > 0,
    };
    for probe in flows(path, 1) {
        add(by_ip && wants_flow && evidence.loss.takes_flows(), probe);
    }

    // A host is silent after two losses, so those must be one of each kind.
    let takes_turns = evidence.host.silence().is_some();
    let is_even = evidence.visits.count.is_multiple_of(2);
    add(
        may_be_cut_off && (!takes_turns || is_even),
        small(Method::HostEcho),
    );
    let is_ping_enough = evidence.host.answers() && evidence.host.answered_since(now - ROUTINE);
    add(
        may_be_cut_off && !is_ping_enough && !(takes_turns && is_even),
        small(Method::HostTcp),
    );
    if doubts_tcp(path, now) && path.silence().is_none() {
        add(true, small(Method::Tcp));
        add(evidence.tcp.lost().is_some(), small(Method::Echo));
    }
    probes
}

/// Every kind of probe, needed or not, for a user who asks about this one path.
pub fn every_probe(overlay: &Overlay, path: &Path, now: Moment) -> Vec<Probe> {
    let mut probes = probes(overlay, path, false, now);
    let through_tunnel = [Method::Echo, Method::Tcp]
        .into_iter()
        .filter(|_| path.entries.takes_ip_probes && path.departed.is_none());
    for probe in through_tunnel
        .chain([Method::HostEcho, Method::HostTcp])
        .map(small)
    {
        if !probes.contains(&probe) {
            probes.push(probe);
        }
    }
    probes
}
