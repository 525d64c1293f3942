//! Asks netfilter's rules which of them dropped or translated the followed packet.

use std::io::{self, ErrorKind};

use crate::base::object_name::ObjectName;
use crate::base::text::{printable, shell_word};
use crate::sys::namespace::NetworkNamespace;
use crate::sys::ruleset::{
    self, Certainty, Ending, Family, Fate, Packet, Ruleset, TableName, Tracking,
};
use crate::why::drops::{DroppingRule, Hook};
use crate::why::journey::Journey;
use crate::why::scene::Scene;
use crate::why::sighting::{Direction, PacketKind, Sighting};

/// A reading fails if the rules change meanwhile.
const READINGS: usize = 3;
const MAX_SUSPECTS: usize = 64;
const MAX_NAME: usize = 256;

/// The rules that may have dropped the packet of `seen` at `hook`.
pub fn suspects(
    journey: &Journey<'_>,
    seen: &Sighting,
    hook: Hook,
) -> io::Result<Vec<DroppingRule>> {
    let packet = packet_of(
        journey.scene,
        seen,
        seen.packet.destination != journey.attempt.destination,
    );
    let is_hairpin = seen.drop().is_some_and(|it| it.entrance == it.exit);
    let hooks = match hook {
        Hook::Forward if is_hairpin => &[Hook::Forward, Hook::Postrouting][..],
        _ => &[hook],
    };
    let search = || with_rules(|_| true, |rules| dropping_rules(rules, hooks, &packet));
    match journey.scene.pod_in(seen.namespace) {
        Some(pod) => NetworkNamespace::of_process(pod.pid)?.run(search)?,
        None => search(),
    }
}

/// The rules at `hooks` that may drop `packet`, in its order.
pub fn dropping_rules(
    rules: &Ruleset,
    hooks: &[Hook],
    packet: &Packet,
) -> io::Result<Vec<DroppingRule>> {
    let mut found = Vec::new();
    for &hook in hooks {
        for (table, base) in rules.chains_at(hook.into(), packet.destination.is_ipv6()) {
            let endings = table.follow(base, packet)?;
            let drops = |it: &&Ending| matches!(it.fate, Fate::Dropped | Fate::Rejected);
            let dropping = endings.iter().filter(drops);
            found.extend(dropping.filter_map(|it| dropping_rule(&table.name, hook, it)));
            found.truncate(MAX_SUSPECTS);
            if endings.iter().all(|it| drops(&it)) {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

/// The Service whose rules gave the request its destination, as `NAMESPACE/NAME`.
pub fn service(journey: &Journey<'_>) -> io::Result<Option<ObjectName>> {
    let (scene, endpoint) = (journey.scene, journey.destination());
    let mut on_node = journey
        .request
        .iter()
        .filter(|it| it.namespace == scene.namespace);
    let Some(seen) = on_node.rfind(|it| it.packet.destination != endpoint) else {
        return Ok(None);
    };
    let mut packet = packet_of(scene, seen, false);
    packet.input = Some(
        scene
            .master_of(seen)
            .map_or(scene.device_name(seen), |it| &it.name)
            .into(),
    );
    let is_of_nat = |table: &str| !["filter", "mangle", "raw", "security"].contains(&table);
    with_rules(is_of_nat, |rules| {
        let chains = rules.chains_at(ruleset::Hook::Prerouting, endpoint.is_ipv6());
        for (table, base) in chains.into_iter().filter(|(_, base)| base.translates) {
            let endings = table.follow(base, &packet)?;
            if let Some(ending) = endings
                .iter()
                .find(|it| it.fate == Fate::Translated(endpoint))
            {
                return Ok(service_on(ending));
            }
        }
        Ok(None)
    })
}

/// kube-proxy names a Service in comments, or with nftables in a chain: `service-HASH-NAMESPACE/NAME/…`.
fn service_on(ending: &Ending) -> Option<ObjectName> {
    ending.way.iter().find_map(|place| {
        let of_chain = || {
            let (_, path) = place.chain.strip_prefix("service-")?.split_once('-')?;
            let mut parts = path.split('/');
            format!("{}/{}", parts.next()?, parts.next()?).parse().ok()
        };
        (place.comment.as_deref().and_then(ObjectName::in_text)).or_else(of_chain)
    })
}

fn with_rules<T>(
    is_wanted: fn(&str) -> bool,
    ask: impl Fn(&Ruleset) -> io::Result<T>,
) -> io::Result<T> {
    let is_settled = |it: &io::Result<T>| {
        !it.as_ref()
            .is_err_and(|it| it.kind() == ErrorKind::Interrupted)
    };
    (0..READINGS)
        .map(|_| ask(&Ruleset::read(is_wanted, |_, _| {})?))
        .find(is_settled)
        .unwrap_or_else(|| Err(io::Error::other("they keep changing")))
}

fn packet_of(scene: &Scene, seen: &Sighting, is_translated: bool) -> Packet {
    let packet = seen.packet;
    let (protocol, source, destination) = match seen.tunnel {
        Some(tunnel) => (tunnel.protocol, tunnel.source, tunnel.destination),
        None => (packet.protocol.number(), packet.source, packet.destination),
    };
    // The rules of IP see a bridge in place of its ports.
    let name = |device| {
        let link = scene.link(seen.namespace, device)?;
        Some(
            scene
                .link(seen.namespace, link.master)
                .unwrap_or(link)
                .name
                .clone(),
        )
    };
    let tables = scene.tables_in(seen.namespace);
    let is_for_this_host = tables.is_some_and(|it| it.holder_of(destination.ip()).is_some());
    let is_later = seen.direction == Direction::Answer || packet.kind == PacketKind::Data;
    Packet {
        input: seen.drop().and_then(|it| name(it.entrance)),
        output: seen.drop().and_then(|it| name(it.exit)),
        mark: Some(seen.drop().map_or(0, |it| it.mark)),
        tracking: match seen.tunnel {
            None if is_later => Tracking::Established,
            None if is_translated && seen.namespace == scene.namespace => Tracking::Translated,
            _ => Tracking::New,
        },
        is_for_this_host,
        ..Packet::new(protocol, source, destination)
    }
}

fn dropping_rule(table: &TableName, hook: Hook, ending: &Ending) -> Option<DroppingRule> {
    let place = ending.way.last()?;
    // A rule that takes every packet has its reason in the rule that led to it. Calico's own comments
    // are hashes.
    let reasons = ending
        .way
        .iter()
        .rev()
        .take(if place.has_tests { 1 } else { 2 });
    let comment =
        (reasons.filter_map(|it| it.comment.as_deref())).find(|it| !it.starts_with("cali:"));
    let (name, chain) = (
        printable(&table.name, MAX_NAME),
        printable(&place.chain, MAX_NAME),
    );
    let (table_word, chain_word) = (shell_word(&name), shell_word(&chain));
    let listing = match (table.is_legacy, table.family) {
        (true, Family::Ip6) => format!("ip6tables-legacy -t {table_word} -nvL {chain_word}"),
        (true, _) => format!("iptables-legacy -t {table_word} -nvL {chain_word}"),
        (false, family) => format!("nft list chain {family} {table_word} {chain_word}"),
    };
    Some(DroppingRule {
        hook,
        number: place.position,
        comment: comment.map(|it| printable(it, MAX_NAME)),
        rejects: ending.fate == Fate::Rejected,
        is_certain: ending.certainty == Certainty::Certain,
        packets: place.packets,
        listing,
        table: name,
        chain,
    })
}

impl From<Hook> for ruleset::Hook {
    fn from(hook: Hook) -> Self {
        match hook {
            Hook::Prerouting => Self::Prerouting,
            Hook::Input => Self::Input,
            Hook::Forward => Self::Forward,
            Hook::Output => Self::Output,
            Hook::Postrouting => Self::Postrouting,
        }
    }
}
