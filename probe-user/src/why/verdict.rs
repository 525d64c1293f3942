//! The summary of a journey, and what to do next.

use std::net::IpAddr;

use super::drops::{DropCause, DroppingRule, Hook};
use super::ending::Ending;
use super::journey::Journey;
use super::scene::{LOOPBACK, Scene};
use super::sighting::{Direction, IcmpError, IcmpKind, Sighting};
use super::steps::steps;
use crate::base::errno::Errno;
use crate::base::object_name::ObjectName;
use crate::base::tables::text::{decision_text, family};
use crate::base::tables::{Decision, FROM_THE_HOST, Query, Tables};
use crate::base::text::{roughly, shell_word, some_of};
use crate::contract::why::{Departure, Explanation, Outcome, Subject};

/// What the rules say of a journey.
#[derive(Default)]
pub struct Netfilter {
    /// The rules that may have dropped the packet.
    pub suspects: Vec<DroppingRule>,
    /// The name of the Service that translated it.
    pub service: Option<ObjectName>,
}

/// An outcome, its summary, and the next step.
type Verdict = (Outcome, String, Option<String>);

pub fn explain(journey: &Journey<'_>, ending: &Ending<'_>, netfilter: &Netfilter) -> Explanation {
    let (scene, subject) = (journey.scene, journey.attempt.subject);
    let server = scene.endpoint(journey.destination());
    let (outcome, summary, next) = match ending {
        Ending::Accepted => accepted(journey, &server),
        Ending::Refused => refused(journey, &server),
        Ending::Reset => (
            Outcome::Unknown,
            format!(
                "{server} accepted the connection, but reset it before it acknowledged the data"
            ),
            Some("try --size with a port whose server keeps the connection open".into()),
        ),
        Ending::Dropped(seen, cause) => dropped(scene, seen, cause, netfilter),
        Ending::Untranslated(answer) => untranslated(journey, answer),
        Ending::Rejected(error) => rejected(*error, &server),
        Ending::NotSent(errno) => not_sent(journey, *errno),
        Ending::Delivered => delivered(journey, &server),
        Ending::Left(last) => left(journey, last, &server),
        Ending::OutOfSight(last) => out_of_sight(scene, last),
        Ending::NotSeen => (
            Outcome::NotSeen,
            format!("no packet to {server} was seen on {}", scene.node),
            Some("make the pod connect while this runs, or give it longer with --wait".into()),
        ),
    };
    let is_mute =
        subject == Subject::Datagram && matches!(ending, Ending::Delivered | Ending::Left(_));
    let outcome = if is_mute { Outcome::Unknown } else { outcome };
    let mut notes = notes(journey, ending);
    // Only the sender knows whether an answer is due.
    if is_mute && scene.client.is_some() {
        notes.push("a UDP application need not answer, so this may be no fault".into());
    }
    Explanation {
        steps: steps(journey, ending, netfilter),
        next,
        notes,
        departure: departure(journey)
            .filter(|_| matches!(ending, Ending::Left(_) | Ending::Rejected(_))),
        ..Explanation::new(outcome, summary)
    }
}

fn accepted(journey: &Journey<'_>, server: &str) -> Verdict {
    let length = journey.request.first().map(|it| it.packet.length);
    let mut summary = match (journey.attempt.subject, length) {
        (Subject::Data, Some(bytes)) => {
            format!("accepted by {server}, and a packet of {bytes} bytes passes")
        }
        (Subject::Syn | Subject::Data, _) => format!("accepted by {server}"),
        (Subject::Datagram | Subject::DnsQuery, _) => format!("answered by {server}"),
    };
    if journey.attempt.reply.is_some() {
        summary += &format!(", in {}", roughly(journey.attempt.took));
    }
    (Outcome::Accepted, summary, None)
}

fn refused(journey: &Journey<'_>, server: &str) -> Verdict {
    let (scene, port) = (journey.scene, journey.destination().port());
    let advice =
        format!("see whether the application listens on port {port}, and not only on localhost");
    let next = match &scene.server {
        Some(pod) => format!("{advice}; {}", scene.command_in(pod.namespace, "ss -lntu")),
        None => format!("{advice}; a firewall there that rejects looks the same"),
    };
    let summary =
        format!("refused by {server}: the network works, but nothing listens on that port");
    (Outcome::Refused, summary, Some(next))
}

fn dropped(scene: &Scene, seen: &Sighting, cause: &DropCause, netfilter: &Netfilter) -> Verdict {
    let device = shell_word(device_of_drop(scene, seen));
    let run = |command: &str| scene.command_in(seen.namespace, command);
    let next = match cause {
        DropCause::Netfilter(_) => match netfilter.suspects.first() {
            Some(rule) => about_rule(rule).unwrap_or_else(|| run(&rule.listing)),
            None => format!(
                "look for a rule that drops it, and at whether conntrack is full; {}",
                run("nft list ruleset")
            ),
        },
        DropCause::Route(_) => {
            let to = seen
                .tunnel
                .map_or(seen.packet.destination, |it| it.destination);
            about_routes(scene, seen, to.ip())
        }
        DropCause::Known(known) => {
            let command = known.command.replace("{device}", &device);
            format!("{}; {}", known.advice, run(&command))
        }
        DropCause::Other(_) => format!("on {}: netvitals check", scene.node),
    };
    let what = match seen.direction {
        Direction::Request => "dropped",
        Direction::Answer => "the answer is dropped",
    };
    let place = match scene.pod_in(seen.namespace) {
        Some(_) => String::new(),
        None => format!("on {} ", scene.node),
    };
    let summary = format!("{what} {place}{}", drop_text(scene, seen, cause, netfilter));
    (Outcome::Dropped, summary, Some(next))
}

fn about_routes(scene: &Scene, seen: &Sighting, to: IpAddr) -> String {
    let command = format!("ip {}route show table all match {to}", family(to));
    format!(
        "see whether {to} still exists, and who made the routes to it; {}",
        scene.command_in(seen.namespace, &command)
    )
}

fn device_of_drop<'a>(scene: &'a Scene, seen: &Sighting) -> &'a str {
    let drop = seen.drop();
    let device = seen.device.or(drop.and_then(|it| it.entrance.or(it.exit)));
    (scene.link(seen.namespace, device)).map_or("its device", |it| &it.name)
}

/// Where and why, to follow the word "dropped".
pub(super) fn drop_text(
    scene: &Scene,
    seen: &Sighting,
    cause: &DropCause,
    netfilter: &Netfilter,
) -> String {
    let device = device_of_drop(scene, seen);
    let to = seen
        .tunnel
        .map_or(seen.packet.destination, |it| it.destination);
    let why = match cause {
        DropCause::Netfilter(hook) => by_rules(*hook, &netfilter.suspects),
        DropCause::Route(decision) => {
            let tables = scene.tables_in(seen.namespace).unwrap_or(&scene.tables);
            by_routes(tables, decision, to.ip())
        }
        DropCause::Known(known) => format!("at {device}, on its way to {to}: {}", known.words),
        DropCause::Other(_) if scene.is_at_a_switch(seen) => {
            format!("by Open vSwitch, at {device}")
        }
        DropCause::Other(Some(name)) => format!("at {device}; the kernel names {name}"),
        DropCause::Other(None) => format!("at {device}; this kernel does not say why"),
    };
    let pod = scene.pod_in(seen.namespace);
    let place = pod.map(|_| format!("{} ", scene.place(seen.namespace)));
    let tunnel = seen
        .tunnel
        .map(|it| format!(", as a tunnel's packet ({})", it.traffic()));
    format!(
        "{}{why}{}",
        place.unwrap_or_default(),
        tunnel.unwrap_or_default()
    )
}

fn by_routes(tables: &Tables, decision: &Decision, to: IpAddr) -> String {
    match decision {
        Decision {
            rule: None,
            route: None,
        } => format!("for lack of a route to {to}"),
        _ => format!(
            "by {}",
            decision_text(tables, decision).trim_end_matches(',')
        ),
    }
}

fn by_rules(hook: Hook, suspects: &[DroppingRule]) -> String {
    match suspects {
        [] => format!("in {hook} by netfilter"),
        [rule] if rule.is_certain => format!("in {} by {}", rule.hook, rule_text(rule)),
        [rule] => format!("in {}, probably by {}", rule.hook, rule_text(rule)),
        rules => format!(
            "in {hook} by one of: {}",
            some_of(rules.iter().map(rule_text))
        ),
    }
}

fn rule_text(rule: &DroppingRule) -> String {
    let DroppingRule { table, chain, .. } = rule;
    let mut text = match rule.number {
        Some(number) => format!("rule {number} of chain {chain} in table {table}"),
        None => format!("the policy of chain {chain} in table {table}"),
    };
    text.extend(rule.rejects.then_some(", which rejects it"));
    text.extend(rule.comment.as_ref().map(|it| format!(" ({it})")));
    text
}

/// The Kubernetes object that a rule's comment names. It only picks the advice.
fn about_rule(rule: &DroppingRule) -> Option<String> {
    let comment = rule.comment.as_ref()?.to_ascii_lowercase();
    let ObjectName { namespace, name } = ObjectName::in_text(&comment)?;
    // With nftables, kube-proxy's comment is only the name.
    if comment.contains("endpoints") || rule.table == "kube-proxy" {
        Some(format!(
            "see why no pod of the Service is ready: kubectl -n {namespace} describe service {name}"
        ))
    } else {
        // Calico's name for a NetworkPolicy of Kubernetes.
        let name = name.strip_prefix("knp.default.").unwrap_or(&name);
        (comment.contains("policy"))
            .then(|| format!("kubectl -n {namespace} describe networkpolicy {name}"))
    }
}

fn untranslated(journey: &Journey<'_>, answer: &Sighting) -> Verdict {
    let (scene, asked) = (journey.scene, journey.attempt.destination);
    let source = scene.endpoint(answer.packet.source);
    let is_bridged = journey
        .answer
        .iter()
        .any(|it| scene.master_of(it).is_some());
    let next = match scene.server.is_some() && is_bridged {
        true => {
            "the bridge must show its packets to netfilter: netvitals explain bridge_netfilter_off"
                .into()
        }
        false => format!(
            "answers must pass the conntrack of {}; look for a NOTRACK rule, or a BPF program that redirects them",
            scene.node
        ),
    };
    (
        Outcome::Dropped,
        format!(
            "the answer comes from {source} in place of {asked}, since nothing on {} translates it back",
            scene.node
        ),
        Some(next),
    )
}

fn rejected(IcmpError { from, kind }: IcmpError, server: &str) -> Verdict {
    let look_at = match kind {
        IcmpKind::PortUnreachable | IcmpKind::Prohibited => "the firewall and the network policies",
        IcmpKind::TooBig { .. } => "the MTUs",
        IcmpKind::HostUnreachable => "whether the destination still exists, and at the neighbors",
        IcmpKind::NoRoute | IcmpKind::TimeExceeded | IcmpKind::Other { .. } => "the routes",
    };
    (
        Outcome::Dropped,
        format!("rejected by {from} on the way to {server}: {kind}"),
        Some(format!("look at {look_at} on {from}")),
    )
}

fn not_sent(journey: &Journey<'_>, errno: Errno) -> Verdict {
    let (scene, to) = (journey.scene, journey.attempt.destination.ip());
    let namespace = scene
        .client
        .as_ref()
        .map_or(scene.namespace, |it| it.namespace);
    let query = Query {
        from: None,
        to,
        entrance: FROM_THE_HOST,
    };
    let decided = scene.tables_in(namespace).map(|it| (it, it.decide(query)));
    let unrouted = decided.filter(|(_, it)| !it.is_local() && it.device().is_none());
    let place = scene.place(namespace);
    let routes = scene.command_in(namespace, &format!("ip {}route", family(to)));
    let (summary, next) = match unrouted {
        Some((tables, decision)) => (
            format!("dropped {place} {}", by_routes(tables, &decision, to)),
            format!("the network plugin makes the pod's routes; {routes}"),
        ),
        None => (
            format!("no packet is made {place}: connecting to {to} fails with {errno}"),
            "a BPF program on the socket can do that; with Cilium or Calico, see whether the Service has endpoints".into(),
        ),
    };
    (Outcome::Dropped, summary, Some(next))
}

fn delivered(journey: &Journey<'_>, server: &str) -> Verdict {
    let scene = journey.scene;
    let namespace = scene
        .server
        .as_ref()
        .map_or(scene.namespace, |it| it.namespace);
    (
        Outcome::Unanswered,
        format!("reaches {server} on {}, which does not answer", scene.node),
        Some(format!(
            "look at the application, its socket's queue, and its route back; {}",
            scene.command_in(namespace, "ss -lntu")
        )),
    )
}

fn left(journey: &Journey<'_>, last: &Sighting, server: &str) -> Verdict {
    let (scene, to) = (journey.scene, journey.destination().ip());
    let tunnel = journey.request.iter().find_map(|it| it.tunnel);
    let entrance = journey
        .request
        .iter()
        .rfind(|it| it.namespace == last.namespace && it.event != last.event);
    let route = scene
        .route_of(last, entrance.and_then(|it| it.device))
        .and_then(|it| it.route);
    let gateway = route.and_then(|it| it.hop()?.gateway);
    let is_default = route.is_some_and(|it| it.to.prefix_len() == 0);
    let (way, next) = match (tunnel, gateway) {
        (Some(tunnel), _) => {
            let (host, traffic) = (tunnel.destination.ip(), tunnel.traffic());
            (
                format!("in a tunnel to {host}"),
                format!(
                    "look at {host}, and at whether {traffic} passes between the hosts; `kubectl netvitals why` watches both"
                ),
            )
        }
        (None, Some(gateway)) if is_default => (
            format!("by its default route, through {gateway}"),
            format!(
                "look at {to}, and at the network beyond {gateway}; if {to} is a Service, this node has no rule for it"
            ),
        ),
        (None, Some(gateway)) => (
            format!("through {gateway}"),
            format!(
                "look at {gateway}, and at the network between the hosts; `kubectl netvitals why` watches both"
            ),
        ),
        (None, None) => (
            format!("by {}", scene.device_name(last)),
            format!("look at {to}, and at the network on the way there"),
        ),
    };
    let what = match journey.attempt.subject {
        Subject::Data => format!(
            "the connection opens, but a packet of {} bytes ",
            last.packet.length
        ),
        _ => String::new(),
    };
    let summary = format!(
        "{what}leaves {} for {server} {way}, and nothing comes back",
        scene.node
    );
    let next = match journey.attempt.subject {
        Subject::Data => {
            "small packets pass, so compare the pods' MTU with that of the path between the hosts"
                .into()
        }
        _ => next,
    };
    (Outcome::Unanswered, summary, Some(next))
}

fn out_of_sight(scene: &Scene, last: &Sighting) -> Verdict {
    let device = scene.device_name(last);
    let (into, command) = match scene.is_at_a_switch(last) {
        true => (
            "goes into Open vSwitch",
            "ovs-appctl dpctl/dump-flows".into(),
        ),
        false => (
            "is last seen",
            format!("bpftool net show dev {}", shell_word(device)),
        ),
    };
    let what = match last.direction {
        Direction::Request => "the packet",
        Direction::Answer => "the answer",
    };
    (
        Outcome::Unanswered,
        format!(
            "{what} {into} at {device} {}, and does not come out",
            scene.place(last.namespace)
        ),
        Some(format!(
            "ask the network plugin what it did with it; {}",
            scene.command_in(last.namespace, &command)
        )),
    )
}

fn notes(journey: &Journey<'_>, ending: &Ending<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    if *ending != Ending::Accepted {
        return notes;
    }
    match journey.error {
        Some(IcmpError { from, kind }) => {
            notes.push(format!("{from} first answered with ICMP: {kind}"))
        }
        None if journey.transmissions > 1 => notes.push(format!(
            "the packet had to be sent {} times, so some are lost",
            journey.transmissions
        )),
        None => {}
    }
    let stays = journey.request.iter().all(|it| it.device == Some(LOOPBACK));
    if stays && journey.destination() != journey.attempt.destination {
        notes.push(
            "a proxy inside the pod accepted it, which says nothing of the way from there".into(),
        );
    }
    notes
}

fn departure(journey: &Journey<'_>) -> Option<Departure> {
    journey.scene.client.as_ref()?;
    let (first, last) = (journey.request.first()?, journey.request.last()?);
    let tunnel = journey.request.iter().find_map(|it| it.tunnel);
    Some(Departure {
        protocol: last.packet.protocol,
        source: last.packet.source,
        destination: last.packet.destination,
        host: tunnel.map(|it| it.destination.ip()),
        pod_port: journey.attempt.reply.map(|_| first.packet.source.port()),
        packet: journey.attempt.subject,
    })
}
