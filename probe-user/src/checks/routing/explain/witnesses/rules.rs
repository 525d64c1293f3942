//! The rules about one other witness.

use std::time::Duration;

use strum::Display;

use super::status::is_outvoted;
use crate::base::clock::{Moment, Span};
use crate::base::text::roughly;
use crate::checks::routing::delivery::{Pair, REPORTING_DELAY, Recovery, Tries};
use crate::checks::routing::explain::fault::{Fault, FindingText, RESTART_AGENT, unanswered};
use crate::checks::routing::explain::partial_loss::may_be_chance;
use crate::checks::routing::explain::roster;
use crate::checks::routing::explain::route_text::{family, way_to};
use crate::checks::routing::state::{Observations, Way, WitnessPeer};
use crate::contract::report::{Cause, Locus, Subject};
use crate::witness::wire::Status;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Kind {
    /// The host is silent too.
    #[strum(to_string = "anything")]
    Host,
    #[strum(to_string = "TCP or UDP")]
    Everything,
    #[strum(to_string = "TCP")]
    Tcp,
    #[strum(to_string = "UDP")]
    Udp,
    #[strum(to_string = "large packets")]
    Size,
    #[strum(to_string = "some packets")]
    Loss,
}

pub enum Ruling<'a> {
    Sound,
    Unjudged(Why),
    /// No pair of witnesses is seen to work.
    AllFail(Kind, Span),
    /// Nothing there has ever answered: no witness, daemon, host or other pod.
    Unreached(Span),
    Trouble(Trouble<'a>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Why {
    #[strum(to_string = "it does not run")]
    Absent,
    #[strum(to_string = "it is silent, and its daemon does not say on UDP 19481 whether it runs")]
    NoDaemon,
    #[strum(to_string = "one of the two is not yet listed at its new address")]
    Moved,
    #[strum(to_string = "a firewall or a network policy on one of the two nodes drops its packets")]
    Filtered,
    #[strum(to_string = "it is silent while other pods get answers")]
    Outvoted,
    #[strum(to_string = "its Node is joining, leaving or not Ready")]
    Excused,
}

pub struct Trouble<'a> {
    pub peer: &'a WitnessPeer,
    pub kind: Kind,
    pub fault: Fault<'a>,
    /// True if no witness has answered ours in the same way since this one stopped.
    pub is_alone: bool,
}

pub fn rule_on<'a>(
    observations: &'a Observations,
    peer: &'a WitnessPeer,
    now: Moment,
) -> Ruling<'a> {
    let (witnesses, evidence) = (&observations.witnesses, &peer.evidence);
    if peer.is_absent() && evidence.host.silence().is_none() {
        return Ruling::Unjudged(Why::Absent);
    }
    let answers = witnesses.answers_like(peer.listed.address);
    let silence =
        |tries: &Tries, of_all: Recovery| tries.silence().filter(|it| !of_all.outdates(*it));
    let (udp, tcp) = (
        silence(&evidence.echo, answers.udp),
        silence(&evidence.tcp, answers.tcp),
    );
    let has_dead_host = |since: Span| {
        evidence
            .host
            .answered
            .and(evidence.host.silence())
            .is_some()
            && peer
                .told
                .is_none_or(|it| it.1 < since.last - REPORTING_DELAY)
    };
    let (kind, seen, ours) = match (tcp, udp, silence(&evidence.too_large, answers.full_size)) {
        (Some(tcp), Some(_), _) if has_dead_host(tcp) => (Kind::Host, tcp, answers.tcp),
        (Some(tcp), Some(_), _) => (Kind::Everything, tcp, answers.tcp),
        (Some(tcp), None, _) if evidence.echo.answered_since(tcp.first) => {
            (Kind::Tcp, tcp, answers.tcp)
        }
        (None, Some(udp), _) if evidence.tcp.answered_since(udp.first) => {
            (Kind::Udp, udp, answers.udp)
        }
        (None, None, Some(large)) => (Kind::Size, large, answers.full_size),
        _ => match evidence.loss.verdict() {
            Some(loss) => (Kind::Loss, loss.seen, answers.udp),
            None => return Ruling::Sound,
        },
    };
    let is_alone = ours.last < Some(seen.first + REPORTING_DELAY);
    let (status, seen) = match (kind, witnesses.vouched_for(peer)) {
        (Kind::Host, _) if is_alone => return Ruling::AllFail(kind, seen),
        (Kind::Host, _) => (None, seen),
        (_, Some((status, at))) if at > seen.first => (
            Some((status, at)),
            Span {
                last: seen.last.min(at),
                ..seen
            },
        ),
        (Kind::Everything, _) if is_unreached(observations, peer, seen, now) => {
            return Ruling::Unreached(seen);
        }
        _ => return Ruling::Unjudged(why_not_vouched_for(observations, peer)),
    };
    if matches!(kind, Kind::Everything | Kind::Tcp) && do_other_pods_talk(observations, peer, seen)
    {
        return Ruling::Unjudged(Why::Outvoted);
    }
    let theirs = status.and_then(|(status, at)| match kind {
        Kind::Udp => Some(at - status.udp_answer_age?),
        _ => Some(at - status.tcp_answer_age?),
    });
    let seen = match (kind, ours.last.max(theirs)) {
        (Kind::Size | Kind::Loss, _) => seen,
        (_, Some(control)) if control >= seen.first + REPORTING_DELAY => Span {
            last: seen.last.min(control),
            ..seen
        },
        _ => return Ruling::AllFail(kind, seen),
    };
    let fault = fault(observations, peer, kind, status.map(|it| it.0), seen);
    match fault {
        _ if may_be_chance(evidence, &fault) && kind != Kind::Loss => match evidence.loss.verdict()
        {
            Some(loss) if status.is_some() => {
                let fault = self::fault(observations, peer, Kind::Loss, None, loss.seen);
                Ruling::Trouble(Trouble {
                    peer,
                    kind: Kind::Loss,
                    fault,
                    is_alone: false,
                })
            }
            _ => Ruling::Sound,
        },
        _ if roster::excuses_node(
            &observations.roster,
            &peer.listed.node,
            fault.cause,
            seen,
            now,
        ) =>
        {
            Ruling::Unjudged(Why::Excused)
        }
        fault => Ruling::Trouble(Trouble {
            peer,
            kind,
            fault,
            is_alone,
        }),
    }
}

/// Where a path leads to the node, the rules about that path judge it.
fn is_unreached(observations: &Observations, peer: &WitnessPeer, seen: Span, now: Moment) -> bool {
    let (roster, node) = (&observations.roster, &peer.listed.node);
    peer.evidence.host.silence().is_some()
        && peer.told.is_none()
        && !has_path(observations, peer)
        && !do_other_pods_talk(observations, peer, seen)
        && !roster::excuses_node(roster, node, Cause::PeerUnreachable, seen, now)
}

pub fn has_path(observations: &Observations, peer: &WitnessPeer) -> bool {
    let mut overlays = observations.overlays.values();
    overlays.any(|it| it.with_host(peer.listed.host).next().is_some())
}

fn why_not_vouched_for(observations: &Observations, peer: &WitnessPeer) -> Why {
    let witnesses = &observations.witnesses;
    match peer.told.and_then(|it| it.0) {
        _ if witnesses.filtered.is_some() => Why::Filtered,
        Some(status) if status.is_filtered => Why::Filtered,
        Some(_) if witnesses.vouched_for(peer).is_none() => Why::Moved,
        _ => Why::NoDaemon,
    }
}

/// While its witness is silent, an answer from the peer was to another pod.
fn do_other_pods_talk(observations: &Observations, peer: &WitnessPeer, silence: Span) -> bool {
    let path = way(observations, peer).and_then(|way| match way {
        Way::Peer(path) => observations.peer(path),
        _ => None,
    });
    path.is_some_and(|(_, it)| it.evidence.pods.answered > Some(silence.first + REPORTING_DELAY))
        || is_outvoted(observations, peer.listed.address)
}

fn way(observations: &Observations, peer: &WitnessPeer) -> Option<Way> {
    let (pod, remote) = (
        observations.witnesses.own_address(peer.address())?,
        peer.address(),
    );
    Some(observations.destination(Pair { pod, remote })?.way)
}

/// This node's network gives each node a route, and this one has none.
fn lacks_its_route(observations: &Observations, peer: &WitnessPeer, now: Moment) -> bool {
    let is_left_to_the_network = match way(observations, peer) {
        Some(Way::Network(route)) => route.is_none_or(|it| it.to.prefix_len() == 0),
        _ => false,
    };
    is_left_to_the_network
        && observations
            .overlays
            .values()
            .any(|it| !it.paths.is_empty())
        && !(observations.connections.proven_without_peer(now))
            .any(|it| !it.contains(&peer.address()))
}

fn fault<'a>(
    observations: &'a Observations,
    peer: &'a WitnessPeer,
    kind: Kind,
    status: Option<Status>,
    seen: Span,
) -> Fault<'a> {
    let (cause, locus) = match kind {
        Kind::Host => (Cause::PeerUnreachable, Locus::Peer),
        Kind::Everything if lacks_its_route(observations, peer, seen.last) => {
            (Cause::RouteMissing, Locus::Local)
        }
        Kind::Everything | Kind::Tcp | Kind::Udp => (Cause::PodTrafficBlocked, Locus::Path),
        Kind::Size => (Cause::MtuBlackhole, Locus::Path),
        Kind::Loss => (Cause::PacketLoss, Locus::Path),
    };
    let text = move || {
        let (host, address) = (peer.listed.host, peer.address());
        let (summary, evidence, next) = match cause {
            Cause::MtuBlackhole => too_large(observations, peer),
            Cause::PacketLoss => lossy(peer),
            _ => silent(peer, cause, kind, status),
        };
        FindingText {
            subject: Subject::Host(host),
            summary,
            evidence: evidence
                .into_iter()
                .chain([way_to(&observations.tables, address)])
                .collect(),
            next,
        }
    };
    Fault::new(cause, locus, seen, text)
}

/// A summary, its evidence, and the next step.
type Wording = (String, Vec<String>, String);

fn silent(peer: &WitnessPeer, cause: Cause, kind: Kind, status: Option<Status>) -> Wording {
    let (host, address, evidence) = (peer.listed.host, peer.address(), &peer.evidence);
    let lost =
        [(&evidence.tcp, "TCP SYN"), (&evidence.echo, "UDP datagram")].map(|(tries, noun)| {
            let lost = tries.silence().and(tries.lost())?;
            Some(unanswered(
                lost,
                noun,
                format_args!("sent from this node's witness to {address}"),
            ))
        });
    let direction = status.filter(|_| kind != Kind::Tcp).map(|it| match it.has_heard_asker {
        true => "the datagrams arrive there, so their answers are lost on the way back".into(),
        false => "its daemon says that the witness runs, and that the datagrams are lost on the way there".into(),
    });
    let blocked = |what| format!("{what} between this node's pods and those of {host}");
    let look = format!(
        "on {host}: netvitals check; if that names nothing, look for a filter, a missing route or a source address check between the hosts"
    );
    let (summary, next) = match (cause, kind) {
        (Cause::PeerUnreachable, _) => (
            format!("neither {host} nor its pods answer"),
            format!(
                "see whether {host} is running (kubectl get nodes -o wide); if it is: tracepath -n {host}"
            ),
        ),
        (Cause::RouteMissing, _) => (
            format!("no route of the pod network leads to the pods of {host}"),
            format!(
                "{RESTART_AGENT}; to confirm: ip {}route get {address}",
                family(address)
            ),
        ),
        (_, Kind::Tcp) => (blocked("UDP passes, but no TCP,"), look),
        (_, Kind::Udp) => (blocked("TCP passes, but no UDP,"), look),
        _ => (blocked("neither TCP nor UDP passes"), look),
    };
    (
        summary,
        lost.into_iter().flatten().chain(direction).collect(),
        next,
    )
}

fn too_large(observations: &Observations, peer: &WitnessPeer) -> Wording {
    let (host, own) = (peer.listed.host, observations.witnesses.own.as_ref());
    let mtu = peer.mtu(own.map_or(0, |it| it.0.mtu));
    let way = match (peer.one_way.answers(), peer.one_way.silence()) {
        (true, _) => format!("on the way back from {host}"),
        (_, Some(_)) => format!("on the way to {host}"),
        _ => format!("between here and {host}"),
    };
    let (limit, lower) = match peer.evidence.largest {
        Some((largest, _)) => (
            format!(", where at most {largest} pass"),
            format!(" to {largest}"),
        ),
        None => Default::default(),
    };
    let time = peer
        .evidence
        .too_large
        .lost()
        .map_or(Duration::ZERO, |it| it.span.length());
    (
        format!("pods' packets of {mtu} bytes are lost {way}{limit}"),
        vec![format!(
            "full-size datagrams between the witnesses have been lost for {}, while small ones are answered",
            roughly(time)
        )],
        format!(
            "raise the MTU of the path between the hosts, or lower the network plugin's from {mtu}{lower}"
        ),
    )
}

fn lossy(peer: &WitnessPeer) -> Wording {
    let host = peer.listed.host;
    let (sent, lost) = peer
        .evidence
        .loss
        .verdict()
        .map_or((1, 0), |it| (it.sent, it.lost));
    let percent = (f64::from(lost) * 100.0 / f64::from(sent)).round();
    (
        format!("{percent}% of round trips between this node's pods and those of {host} are lost"),
        vec![format!(
            "{lost} of the latest {sent} datagrams between the witnesses were lost, each from another port"
        )],
        format!("compare the errors and drops in ip -s link on both hosts, then: mtr -n {host}"),
    )
}
