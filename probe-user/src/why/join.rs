//! Joins explanations: the two nodes' halves of one connection, and a Service's endpoints.

use crate::base::object_name::ObjectName;
use crate::base::text::plural;
use crate::contract::why::{Departure, Explanation, Outcome, Subject};

/// One node's part of an explanation.
pub struct Half {
    pub node: String,
    pub explanation: Explanation,
}

/// `near` sent the packet, which left as `departure` says. `far` watched for it.
pub fn halves(near: Half, far: Half, departure: &Departure) -> Explanation {
    let (from, to) = (&near.node, &far.node);
    let (near, far) = (near.explanation, far.explanation);
    let filters = "a firewall, a security group or a source address check between the hosts";
    let mut verdict = match far.outcome {
        // Whoever rejected it has said more than the silence does.
        Outcome::NotSeen if near.outcome == Outcome::Dropped => near.clone(),
        Outcome::NotSeen if departure.packet == Subject::Data => Explanation {
            summary: format!(
                "the connection opens, but the large packet is lost between {from} and {to}"
            ),
            ..near.clone()
        },
        Outcome::NotSeen => lost(
            format!(
                "lost between {from} and {to}: it leaves the one, and is not seen on the other"
            ),
            format!(
                "look for {filters}; on {from}: netvitals peers {}",
                departure.destination.ip()
            ),
        ),
        Outcome::Accepted | Outcome::Refused => lost(
            format!(
                "the answer is lost between {to} and {from}: it leaves the one, and is not seen on the other"
            ),
            format!(
                "look for {filters}; on {to}: netvitals peers {}",
                departure.source.ip()
            ),
        ),
        _ => far.clone(),
    };
    // The far node took the query for any datagram.
    if departure.packet == Subject::DnsQuery && verdict != near {
        verdict.summary = format!("DNS gives no answer: {}", verdict.summary);
        if verdict.outcome == Outcome::Unknown {
            verdict.outcome = Outcome::Unanswered;
        }
    }
    // The near half ends with what came back, which the far half now explains.
    let way_out = near.steps.split_last().map_or(&[][..], |(_, rest)| rest);
    Explanation {
        steps: [way_out, &far.steps].concat(),
        notes: [near.notes, far.notes].concat(),
        departure: near.departure,
        ..verdict
    }
}

fn lost(summary: String, next: String) -> Explanation {
    Explanation {
        next: Some(next),
        ..Explanation::new(Outcome::Unanswered, summary)
    }
}

/// The first endpoint that fails decides.
pub fn endpoints(service: &ObjectName, endpoints: Vec<Explanation>) -> Explanation {
    if endpoints.is_empty() {
        return Explanation {
            next: Some(format!(
                "see why none of its pods is ready: kubectl -n {} describe service {}",
                service.namespace, service.name
            )),
            ..Explanation::new(
                Outcome::Unanswered,
                format!("Service {service} has no ready endpoint"),
            )
        };
    }
    let total = plural(endpoints.len(), "endpoint");
    let working = endpoints.iter().filter(|it| it.answered).count();
    let summary = format!("{working} of {total} of Service {service} answer");
    let failing = endpoints.iter().filter(|it| !it.answered);
    let worst = failing.min_by_key(|it| matches!(it.outcome, Outcome::Unknown | Outcome::NotSeen));
    Explanation {
        next: worst.and_then(|it| it.next.clone()),
        endpoints: endpoints.clone(),
        ..Explanation::new(worst.map_or(Outcome::Accepted, |it| it.outcome), summary)
    }
}
