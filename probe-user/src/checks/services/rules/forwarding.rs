//! Connections that this node translates rightly, and then does not pass on.

use super::{Text, failures, symptom, title};
use crate::base::clock::Span;
use crate::base::text::{plural, some_of};
use crate::checks::services::state::{HairpinFault, Services};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::Symptom;

pub fn judge(services: &Services) -> impl Iterator<Item = Symptom> {
    [hairpin_off(services), node_ports_dropped(services)]
        .into_iter()
        .flatten()
}

fn hairpin_off(services: &Services) -> Option<Symptom> {
    let silent = Vec::from_iter(
        services
            .hairpins
            .iter()
            .filter_map(|(pod, it)| Some((pod, it, it.2.silence()?))),
    );
    let &(pod, (target, fault, tries), seen) = silent.iter().max_by_key(|it| it.2.length())?;
    let (why, next) = match fault {
        HairpinFault::BridgePort => (
            "its port of the bridge has hairpin mode off",
            "set hairpinMode in the bridge plugin's configuration, and replace the pods; to see the ports: bridge -d link show",
        ),
        HairpinFault::NotMasqueraded => (
            "no rule masquerades such a connection, so the pod sees its own address as the source",
            "restart the Service proxy on this node, which writes that rule",
        ),
    };
    let text = Text {
        subject: "hairpin".into(),
        summary: format!(
            "pods that a Service leads back to themselves get no answer: {}",
            some_of(silent.iter().map(|it| it.0))
        ),
        evidence: vec![
            format!(
                "{} from {pod} to {} led to {pod}, all unanswered",
                plural(tries.losses(), "attempt"),
                title(services, *target)
            ),
            why.into(),
        ],
        next: next.into(),
    };
    Some(symptom(Cause::HairpinOff, Locus::Local, seen, text))
}

fn node_ports_dropped(services: &Services) -> Option<Symptom> {
    let dropped = Vec::from_iter(services.destinations.iter().filter_map(
        |(target, destination)| {
            let (rules, read) = destination.rules.as_ref()?;
            let seen = destination
                .overall
                .pods
                .silence()
                .filter(|it| *read >= it.first)?;
            Some((target, destination, rules.forward_drop.as_ref()?, seen))
        },
    ));
    let &(target, destination, by, _) = dropped
        .first()
        .filter(|_| !services.trouble.is_everywhere)?;
    let mut evidence = failures(&destination.overall, target.address);
    evidence.push(format!(
        "they were translated to {}, and then dropped on this node",
        some_of(destination.endpoints.keys())
    ));
    let text = Text {
        subject: "NodePorts".into(),
        summary: format!("{by} drops connections to this node's NodePorts ({}) on their way to an endpoint", some_of(dropped.iter().map(|it| it.0.address.port()))),
        evidence,
        next: "accept forwarded packets that conntrack has translated, ahead of that rule: iptables -I FORWARD -m conntrack --ctstate DNAT -j ACCEPT".into(),
    };
    let seen = dropped.iter().map(|it| it.3).reduce(Span::join)?;
    Some(symptom(Cause::NodePortDropped, Locus::Local, seen, text))
}
