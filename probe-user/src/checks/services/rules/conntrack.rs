//! Faults in what conntrack remembers. A full table is routing's.

use super::{Text, failures, symptom, title};
use crate::base::clock::Span;
use crate::base::text::{plural, roughly, some_of};
use crate::checks::services::state::{Protocol, Services};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::Symptom;
use crate::engine::tries::Streak;

/// Fewer events than this are a trickle, which healthy nodes have.
const MANY: u64 = 5;

pub fn judge(services: &Services) -> impl Iterator<Item = Symptom> {
    let rules = [flows_stuck, entries_lost, invalid_packets, ports_exhausted];
    rules.into_iter().filter_map(|rule| rule(services))
}

fn tally(streak: Streak, noun: &str) -> String {
    format!(
        "{} in {}",
        plural(streak.count, noun),
        roughly(streak.span.length())
    )
}

/// A UDP flow keeps its first translation for as long as it sends. kube-proxy should delete its entry.
fn flows_stuck(services: &Services) -> Option<Symptom> {
    let stuck = Vec::from_iter(services.signs.lasting_flows.iter().filter_map(
        |(&(target, client), flow)| {
            let first = flow.stale_since.filter(|it| *it < flow.sent.last)?;
            Some((target, client, flow.endpoint, Span { first, ..flow.sent }))
        },
    ));
    let &(target, client, endpoint, seen) = stuck.iter().max_by_key(|it| it.3.length())?;
    let destination = services.destinations.get(&target)?;
    let now_to = match destination.lead()?.endpoints() {
        [] => "the rules now have no endpoint for it".into(),
        all => format!("new flows go to {}", some_of(all)),
    };
    let fate = match endpoint == target.address {
        true => "untranslated, since it began before the Service's rule".into(),
        false => format!("on {endpoint}, which is no longer an endpoint"),
    };
    let text = Text {
        subject: "stale UDP entries".into(),
        summary: format!(
            "conntrack keeps a UDP flow to {} {fate}",
            title(services, target)
        ),
        evidence: vec![
            format!(
                "{} with such an entry: {}",
                plural(stuck.len(), "client"),
                some_of(stuck.iter().map(|it| it.1))
            ),
            format!("{client} goes on sending from that port, so its entry never expires"),
            now_to,
        ],
        next: format!(
            "delete the entries: conntrack -D -p udp --orig-dst {} --reply-src {}",
            target.address.ip(),
            endpoint.ip()
        ),
    };
    Some(symptom(Cause::UdpFlowStuck, Locus::Local, seen, text))
}

fn entries_lost(services: &Services) -> Option<Symptom> {
    let (streak, server, timeout) = services
        .signs
        .stray_answers
        .filter(|it| it.0.count >= MANY)?;
    let text = Text {
        subject: "lost UDP entries".into(),
        summary: "DNS answers arrive after conntrack has lost their question's entry, so they miss their client".into(),
        evidence: vec![
            format!("{} were taken for new flows, the latest from {server}", tally(streak, "answer")),
            format!("net.netfilter.nf_conntrack_udp_timeout is {} s; the usual value is 30 s", timeout.as_secs()),
        ],
        next: "raise that timeout if it is short; else find what deletes the entries, such as a script that runs conntrack -F: conntrack -E -e DESTROY -p udp".into(),
    };
    Some(symptom(
        Cause::ConntrackEntriesLost,
        Locus::Local,
        streak.span,
        text,
    ))
}

/// An INVALID segment is not translated back. It is dropped, or else it makes its client reset the connection.
fn invalid_packets(services: &Services) -> Option<Symptom> {
    let signs = &services.signs;
    let dropped = || {
        let (drops, stalls) = (signs.invalid_drops?, signs.stalls?);
        let rule = &services.invalid_drop.as_ref()?.0;
        let summary = format!(
            "{rule} drops packets that conntrack calls INVALID, and pods' connections stall"
        );
        let evidence = vec![
            format!("it dropped {}", tally(drops, "packet")),
            format!("pods made {} in vain", tally(stalls, "retransmission")),
        ];
        (stalls.count >= MANY && 2 * drops.count >= stalls.count)
            .then(|| (drops.span.overlap(stalls.span), summary, evidence))
    };
    let untranslated = || {
        let (streak, service, endpoint) = signs.stray_segments.filter(|it| it.0.count >= MANY)?;
        let summary = "segments that conntrack calls INVALID reach pods untranslated, and the pods reset their connections".into();
        let evidence = vec![format!(
            "{}, the latest from {endpoint}, which the pod knows as {service}",
            tally(streak, "segment")
        )];
        Some((streak.span, summary, evidence))
    };
    let (seen, summary, evidence) = dropped().or_else(untranslated)?;
    let text = Text {
        subject: "INVALID packets".into(),
        summary,
        evidence,
        next: "make both directions of a connection pass this node; if they do, its segments fall outside conntrack's window: sysctl net.netfilter.nf_conntrack_tcp_be_liberal=1".into(),
    };
    Some(symptom(Cause::ConntrackInvalid, Locus::Local, seen, text))
}

/// A new connection for which no source port is free is dropped as conntrack would list it.
fn ports_exhausted(services: &Services) -> Option<Symptom> {
    let inserts = services
        .signs
        .insert_failed
        .filter(|it| it.count >= MANY && !services.trouble.is_everywhere)?;
    let of_tcp = services
        .destinations
        .iter()
        .filter(|(it, _)| it.protocol == Protocol::Tcp);
    let unlisted =
        of_tcp.filter_map(|(target, it)| Some((target, &it.unlisted, it.unlisted.pods.lost()?)));
    let (target, delivery, lost) = unlisted
        .filter(|it| it.2.count >= 2 && 2 * inserts.count >= it.2.count)
        .max_by_key(|it| it.2.count)?;
    let mut evidence = failures(delivery, target.address);
    evidence.push(format!(
        "conntrack's insert_failed rose by {}",
        tally(inserts, "connection")
    ));
    let text = Text {
        subject: "SNAT ports".into(),
        summary: format!(
            "conntrack finds no free source port for masqueraded connections to {}",
            target.address
        ),
        evidence,
        next: format!(
            "have the clients reuse their connections, or give SNAT more ports or addresses; to count them: conntrack -L -d {} | wc -l",
            target.address.ip()
        ),
    };
    Some(symptom(
        Cause::SnatPortsExhausted,
        Locus::Local,
        inserts.span.overlap(lost.span),
        text,
    ))
}
