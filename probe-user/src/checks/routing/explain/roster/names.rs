//! Puts the Nodes' names beside their addresses in the text of symptoms.

use std::net::IpAddr;
use std::time::Duration;

use crate::base::text::{roughly, shell_word};
use crate::checks::routing::state::Observations;
use crate::contract::report::{Cause, Subject};
use crate::engine::assessment::Symptom;

/// For this long after this node joined, a peer that never answered may not know about this node
/// yet.
const NEW_NODE_AGE: Duration = Duration::from_secs(24 * 3600);

/// Each Node is named once, where it is first mentioned. `subject` and `next` keep plain addresses.
pub fn name_nodes(observations: &Observations, symptoms: &mut [Symptom]) {
    if observations.roster.members().is_empty() && observations.witnesses.peers.is_empty() {
        return;
    }
    for symptom in symptoms {
        let mut named = Vec::new();
        symptom.summary = with_names(observations, &symptom.summary, &mut named);
        if let Subject::Host(host) = symptom.subject {
            if let Some(name) = observations
                .name_of(host)
                .filter(|_| !named.contains(&host))
            {
                symptom.summary += &format!("; the node is {name}");
                named.push(host);
            }
            add_hint_about_peers_agent(observations, symptom, host);
        }
        // Quoted text is the kernel's own, and stays as it is.
        for line in symptom.evidence.iter_mut().filter(|it| !it.contains('"')) {
            *line = with_names(observations, line, &mut named);
        }
    }
}

pub fn with_name(host: IpAddr, name: Option<&str>) -> String {
    name.map_or_else(|| host.to_string(), |name| format!("{name} ({host})"))
}

fn with_names(observations: &Observations, text: &str, named: &mut Vec<IpAddr>) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ';', ':']);
        let host = bare.parse().ok().filter(|host| !named.contains(host));
        let Some((host, name)) = host.and_then(|host| Some((host, observations.name_of(host)?)))
        else {
            return word.to_owned();
        };
        named.push(host);
        with_name(host, Some(name)) + &word[bare.len()..]
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}

/// From here, a peer whose dead agent never added this node looks like one behind a firewall.
fn add_hint_about_peers_agent(observations: &Observations, symptom: &mut Symptom, host: IpAddr) {
    let (roster, now) = (&observations.roster, symptom.seen.last);
    let (Some(own), Some(peer)) = (roster.own(), roster.member_at(host)) else {
        return;
    };
    let age = own.age(now);
    if age >= NEW_NODE_AGE || age > peer.age(now) {
        return;
    }
    let paths = observations.overlays.values().flat_map(|it| &it.paths);
    let mut to_peer = paths.filter(|path| path.node.host == Some(host));
    if symptom.cause == Cause::TunnelBlocked && to_peer.all(|it| it.evidence.round_trip().is_none())
    {
        let (name, age) = (peer.name(), roughly(age));
        symptom.evidence.push(format!(
            "this node joined {age} ago, after {name}, which has not been seen to answer it"
        ));
        symptom.next = format!(
            "see whether the network plugin's agent on {name} runs and has added this node; there: netvitals peers {}; if it has, {}",
            shell_word(own.name()),
            symptom.next
        );
    }
}
