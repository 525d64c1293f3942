//! Rules about pods' packets that this node drops, in netfilter or anywhere else.

use std::time::Duration;

use super::Memory;
use super::context::FEW;
use super::fault::{Fault, FindingText, tally};
use crate::base::clock::Span;
use crate::base::text::{plural, shell_word, some_of};
use crate::checks::routing::delivery::{Directions, Reason};
use crate::checks::routing::state::{Effect, FirewallRule, Hook, Observations, RulesetReadings};
use crate::checks::routing::topology::{Mismatch, Overlay, Path, SynDrops};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// Name prefixes of the tables and chains of network policy engines, which drop packets on purpose.
const POLICY_TABLES: [&str; 5] = ["calico", "kube-", "kindnet", "multi", "antrea"];
const POLICY_CHAINS: [&str; 7] = [
    "cali-",
    "KUBE-",
    "WEAVE-NPC",
    "AZURE-NPM",
    "CILIUM_",
    "ANTREA-",
    "MULTI-",
];
/// Name prefixes of the chains of host firewalls: ufw, Docker, libvirt, and firewalld on iptables.
const HOST_CHAINS: [&str; 6] = ["ufw-", "ufw6-", "DOCKER", "FORWARD_", "FWD", "LIBVIRT_"];

const MAY_BE_POLICY: &str = "that may be a network policy in chains that netvitals does not know or cannot read; one connection that passes would show it";
const MAY_BE_UNLISTED: &str = "the firewall admits a list of ports, so it may be meant to drop these; traffic to a listed port would show it";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    PolicyEngine,
    HostFirewall,
    Unknown,
}

#[derive(Clone, Copy)]
enum Blame<'a> {
    /// A policy engine is to blame, or may yet turn out to be.
    Policy,
    /// The rule, its owner, and the packets that it has counted.
    Rule(&'a FirewallRule, Owner, u64),
    Nothing,
}

fn owner(rule: &FirewallRule) -> Owner {
    let (table, chain) = (rule.table.name.as_str(), rule.chain.as_str());
    let starts = |name: &str, starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
    if rule.effect == Effect::Queue
        || starts(table, &POLICY_TABLES)
        || starts(chain, &POLICY_CHAINS)
    {
        Owner::PolicyEngine
    } else if table == "firewalld"
        || starts(chain, &HOST_CHAINS)
        || (table == "filter" && chain.eq_ignore_ascii_case("forward"))
    {
        Owner::HostFirewall
    } else {
        Owner::Unknown
    }
}

/// A chain's policy takes every packet, whatever its table is called. firewalld ends with a rule instead.
fn is_default(rule: &FirewallRule) -> bool {
    rule.position.is_none() || rule.table.name == "firewalld"
}

/// The rules that can drop packets of this hook and address family.
fn rules_at(
    ruleset: &RulesetReadings,
    hook: Hook,
    ipv6: bool,
) -> impl Iterator<Item = (&FirewallRule, u64)> + Clone {
    let other_family = if ipv6 { "ip" } else { "ip6" };
    let rules = ruleset.rules.iter().map(|(rule, growth)| (rule, *growth));
    rules.filter(move |(rule, _)| {
        rule.hook == hook && rule.table.family != other_family && rule.effect != Effect::AcceptPorts
    })
}

fn blame(ruleset: &RulesetReadings, ipv6: bool) -> Blame<'_> {
    let rules = rules_at(ruleset, Hook::Forward, ipv6);
    let of_policy = rules
        .clone()
        .filter(|(rule, _)| owner(rule) == Owner::PolicyEngine);
    let by_policy = of_policy
        .clone()
        .fold(0_u64, |sum, (_, growth)| sum.saturating_add(growth));
    let may_be_policy = |(rule, _): (&FirewallRule, _)| {
        rule.packets.is_none() && rule.effect == Effect::Queue || ruleset.readings < 2
    };
    let is_unread = ruleset.is_awaited && ruleset.readings == 0 && ruleset.failure.is_none();
    let explains_most =
        of_policy.clone().next().is_some() && by_policy >= ruleset.counted_drops.div_ceil(2);
    if is_unread || explains_most || of_policy.clone().any(may_be_policy) {
        return Blame::Policy;
    }
    let others = rules.filter(|(rule, _)| owner(rule) != Owner::PolicyEngine);
    let counted = others
        .clone()
        .filter(|(_, growth)| *growth > 0)
        .max_by_key(|(_, growth)| *growth);
    let mut uncounted = others.filter(|(rule, _)| rule.packets.is_none());
    // Without counters, an unknown chain may be the one that drops, and may be a network policy.
    let unknown = uncounted
        .clone()
        .find(|(rule, _)| owner(rule) == Owner::Unknown);
    match counted.or(unknown).or(uncounted.next()) {
        Some((rule, growth)) => Blame::Rule(rule, owner(rule), growth),
        None => Blame::Nothing,
    }
}

fn place(rule: &FirewallRule) -> String {
    let FirewallRule { table, chain, .. } = rule;
    let which = rule
        .position
        .map_or("the policy".into(), |at| format!("rule {at}"));
    let of = if table.is_legacy {
        "iptables-legacy's "
    } else {
        ""
    };
    format!(
        "{which} of the chain {chain} in {of}table {} {}",
        table.family, table.name
    )
}

fn evidence(rule: &FirewallRule, growth: u64) -> String {
    match rule.packets {
        Some(_) => format!(
            "{} has dropped {} meanwhile",
            place(rule),
            plural(growth, "packet")
        ),
        None => format!(
            "{} is the likeliest to drop them; it has no counter",
            place(rule)
        ),
    }
}

fn listing(FirewallRule { table, chain, .. }: &FirewallRule) -> String {
    let (name, chain) = (shell_word(&table.name), shell_word(chain));
    let tool = if table.family == "ip6" {
        "ip6tables"
    } else {
        "iptables"
    };
    match table.is_legacy {
        true => format!("{tool}-legacy -t {name} -nvL {chain} --line-numbers"),
        false => format!("nft list chain {} {name} {chain}", table.family),
    }
}

fn blame_on<'a>(ruleset: &'a RulesetReadings, overlay: &Overlay) -> Blame<'a> {
    blame(ruleset, overlay.paths.first().is_some_and(Path::is_ipv6))
}

/// True if `forward_dropped` may soon hold, unless a packet is seen to pass.
pub fn may_cut_pods_off(ruleset: &RulesetReadings, overlay: &Overlay) -> bool {
    overlay.forwarding.has_netfilter_drops()
        && match blame_on(ruleset, overlay) {
            Blame::Policy => false,
            Blame::Rule(_, Owner::HostFirewall, _) => true,
            Blame::Rule(rule, ..) if is_default(rule) && overlay.forwarding.datagrams.is_some() => {
                true
            }
            _ => everything_dropped(overlay).is_some(),
        }
}

/// Makes `fault` a doubt, unless the drops of this address family cannot be meant.
pub fn unless_meant<'a>(fault: Fault<'a>, ruleset: &RulesetReadings, ipv6: bool) -> Fault<'a> {
    let blame = blame(ruleset, ipv6);
    let is_no_policy = match blame {
        Blame::Policy => false,
        // A network policy selects pods, and a chain's default takes every packet.
        Blame::Rule(rule, owner, _) => owner == Owner::HostFirewall || rule.position.is_none(),
        Blame::Nothing => ruleset.failure.is_none(),
    };
    let is_selective = matches!(blame, Blame::Rule(rule, ..) if lists_ports(ruleset, rule));
    (fault.doubt_unless(is_no_policy, MAY_BE_POLICY)).doubt_unless(!is_selective, MAY_BE_UNLISTED)
}

/// Whether the firewall that has `dropping` admits some ports. Those that Docker publishes are not
/// the pods'.
fn lists_ports(ruleset: &RulesetReadings, dropping: &FirewallRule) -> bool {
    ruleset.rules.iter().any(|(rule, _)| {
        rule.effect == Effect::AcceptPorts
            && rule.table == dropping.table
            && owner(rule) != Owner::PolicyEngine
            && rule.chain != "DOCKER"
    })
}

pub struct ForwardRule {
    pub is_default: bool,
    pub is_host_firewalls: bool,
    pub evidence: String,
    /// The command that lists its chain.
    pub listing: String,
}

/// The rule that drops forwarded packets, unless it is a network policy's.
pub fn forward_rule(ruleset: &RulesetReadings, ipv6: bool) -> Option<ForwardRule> {
    let Blame::Rule(rule, owner, growth) = blame(ruleset, ipv6) else {
        return None;
    };
    Some(ForwardRule {
        is_default: is_default(rule),
        is_host_firewalls: owner == Owner::HostFirewall,
        evidence: evidence(rule, growth),
        listing: listing(rule),
    })
}

/// A line of evidence about the rule that drops tunnel packets.
pub fn tunnel_rule(ruleset: &RulesetReadings, inbound: bool, ipv6: bool) -> Option<String> {
    let rules = rules_at(
        ruleset,
        if inbound { Hook::Input } else { Hook::Output },
        ipv6,
    );
    let counted = rules
        .clone()
        .filter(|(_, growth)| *growth > 0)
        .max_by_key(|(_, growth)| *growth);
    let (rule, growth) = counted.or(rules.into_iter().find(|(rule, _)| rule.packets.is_none()))?;
    Some(evidence(rule, growth))
}

/// Holds in two cases. A host firewall lets no pod open a connection in one direction. Or netfilter
/// drops all pods' packets in both directions, for several peers, and no network policy is the
/// reason.
pub fn forward_dropped<'a>(
    ruleset: &'a RulesetReadings,
    overlay: &'a Overlay,
) -> Option<Fault<'a>> {
    let forwarding = Some(&overlay.forwarding).filter(|_| overlay.capturing_since.is_some())?;
    let ipv6 = overlay.paths.first()?.is_ipv6();
    let blame = blame(ruleset, ipv6);
    let syns = [forwarding.syns.inbound, forwarding.syns.outbound]
        .map(|it| it.filter(|it| it.count >= FEW));
    let of_syns = syns
        .into_iter()
        .flatten()
        .map(|it| it.span)
        .max_by_key(|it| it.length());
    let (seen, what, drops) = match (blame, of_syns) {
        (Blame::Policy, _) => return None,
        (Blame::Rule(_, Owner::HostFirewall, _), Some(seen)) => (
            seen,
            "SYN",
            Directions {
                inbound: syns[0],
                outbound: syns[1],
            },
        ),
        _ => (everything_dropped(overlay)?, "packet", forwarding.packets),
    };
    let fault = Fault::new(Cause::ForwardDropped, Locus::Local, seen, move || {
        let device = overlay.name();
        let mut lines = Vec::from_iter(
            drops
                .inbound
                .map(|it| tally(it, what, "for pods here dropped")),
        );
        lines.extend(
            drops
                .outbound
                .map(|it| tally(it, what, "from pods here dropped")),
        );
        let hosts = some_of(
            forwarding
                .peers
                .iter()
                .filter_map(|&name| overlay.peer(name)?.node.host),
        );
        lines.extend((!hosts.is_empty()).then(|| format!("their peers include {hosts}")));
        let next = match blame {
                Blame::Rule(rule, _, growth) => {
                    lines.push(evidence(rule, growth));
                    let remedy = match rule.table.name.as_str() {
                        "firewalld" => "put the pod network into firewalld's trusted zone",
                        _ => {
                            "accept the pod network before that rule, or restart the network plugin's agent if it writes such rules"
                        }
                    };
                    format!("{remedy}; to see the chain: {}", listing(rule))
                }
                _ => "look at the FORWARD chain's policy, which Docker sets to DROP: iptables -S FORWARD, or nft list ruleset".into(),
            };
        let summary = match what {
            "SYN" => {
                format!("this host's firewall lets no pod open a TCP connection through {device}")
            }
            _ => format!("netfilter drops every packet between this node's pods and {device}"),
        };
        FindingText {
            subject: device.into(),
            summary,
            evidence: lines,
            next,
        }
    });
    Some(unless_meant(fault, ruleset, ipv6))
}

/// The default of the host's firewall drops pods' UDP, and none passes.
pub fn udp_dropped<'a>(ruleset: &'a RulesetReadings, overlay: &'a Overlay) -> Option<Fault<'a>> {
    let drops = (overlay.forwarding.datagrams)
        .filter(|it| it.count >= FEW && overlay.capturing_since.is_some())?;
    let (device, ipv6) = (overlay.name(), overlay.paths.first()?.is_ipv6());
    let rule = forward_rule(ruleset, ipv6).filter(|it| it.is_default)?;
    let text = move || FindingText {
        subject: device.into(),
        summary: format!("this host's firewall lets no pod's UDP, such as DNS, through {device}"),
        evidence: vec![tally(drops, "UDP packet", "dropped"), rule.evidence.clone()],
        next: format!(
            "accept every protocol of the pod network before that rule; to see the chain: {}",
            rule.listing
        ),
    };
    let fault = Fault::new(Cause::ForwardDropped, Locus::Local, drops.span, text);
    Some(unless_meant(fault, ruleset, ipv6))
}

fn everything_dropped(overlay: &Overlay) -> Option<Span> {
    let Directions { inbound, outbound } = overlay.forwarding.packets;
    let both_ways = inbound?.span.overlap(outbound?.span);
    (overlay.forwarding.peers.len() >= 2).then_some(both_ways)
}

/// This node keeps dropping pods' SYNs, for a reason that no network policy has and no other rule
/// explains.
pub fn pod_packets_dropped(observations: &Observations, memory: &Memory) -> Option<Symptom> {
    let places = observations
        .overlays
        .values()
        .filter(|it| it.capturing_since.is_some())
        .flat_map(|overlay| {
            // Packets for another MAC have a rule of their own, which needs a few more of them.
            let mut arrivals = overlay.unexpected.arrivals.values();
            let is_misaddressed = arrivals.any(|(it, _)| {
                overlay.mismatch(&observations.tables, it) == Some(Mismatch::Misaddressed)
            });
            (memory.unexplained_syn_drops(overlay))
                .filter(move |(it, _)| !is_misaddressed || it.reason != Reason::FOR_ANOTHER_MAC)
        });
    let repeated = places
        .filter(|(place, drops)| drops.streak.count >= FEW && place.reason != Reason::UNKNOWN);
    let (place, longest) = repeated.max_by_key(|(_, drops)| drops.streak.span.length())?;
    let SynDrops {
        streak: drops,
        pod,
        remote,
        ..
    } = longest;
    let fault = Fault::new(
        Cause::PodPacketsDropped,
        Locus::Local,
        drops.span,
        move || {
            let (device, reason) = (observations.tables.name_of(place.on), place.reason.0);
            let (way, from, to) = if place.inbound {
                ("for", remote, pod)
            } else {
                ("from", pod, remote)
            };
            FindingText {
                subject: device.into(),
                summary: format!(
                    "TCP SYNs {way} this node's pods keep being dropped on {device}, as {reason}"
                ),
                evidence: vec![
                    tally(drops, "SYN", "dropped"),
                    format!("the latest was from {from} to {to}"),
                ],
                next: format!(
                    "netvitals trace --kind drop shows them; look at the device with ip -s -d link show dev {0} and tc -s qdisc show dev {0}",
                    shell_word(device)
                ),
            }
        },
    );
    // The key names the place, so that bursts in different places do not add up to the hold.
    let key = Key::Named(format!("SYNs dropped at {place:?}"));
    Some(fault.symptom(key, Impact::Degraded))
}

/// This node keeps dropping pods' SYNs, and the kernel gives no reason. A network policy in tc or
/// at POSTROUTING looks the same, so this makes the check blind instead of opening a finding.
pub fn unexplained_drops(
    observations: &Observations,
    memory: &Memory,
    hold: Duration,
) -> Option<String> {
    let overlays = observations.overlays.values();
    let mut places = overlays.flat_map(|it| memory.unexplained_syn_drops(it));
    let (place, _) = places.find(|(place, SynDrops { streak: drops, .. })| {
        place.reason == Reason::UNKNOWN && drops.count >= FEW && drops.span.length() >= hold
    })?;
    Some(format!(
        "pods' TCP SYNs keep being dropped on {}, and this kernel does not say whether by a policy or a fault; netvitals trace --kind drop shows them",
        observations.tables.name_of(place.on)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::routing::state::FirewallTable;

    fn read(ruleset: &mut RulesetReadings, counters: &[(&str, u64)]) {
        let rule = |&(chain, packets): &(&str, u64)| FirewallRule {
            hook: Hook::Forward,
            table: FirewallTable {
                family: "ip".into(),
                name: "filter".into(),
                is_legacy: false,
            },
            chain: chain.into(),
            position: Some(1),
            effect: Effect::Drop,
            packets: Some(packets),
            source: None,
            tests_mark: false,
        };
        ruleset.read(Ok(counters.iter().map(rule).collect()));
    }

    #[test]
    fn a_policy_keeps_the_blame_however_its_drops_fall_between_the_readings() {
        for bursts in [[5, 5, 5, 40], [0, 0, 1, 0], [1, 1000, 0, 100_000]] {
            let (mut ruleset, mut total) = (RulesetReadings::default(), 7);
            for drops in bursts {
                // These come after the counters were read, and before the reading comes in.
                ruleset.note_forward_drops(drops);
                read(&mut ruleset, &[("cali-tw-pod0", total)]);
                ruleset.note_forward_drops(drops);
                total += 2 * drops;
                assert!(
                    matches!(blame(&ruleset, false), Blame::Policy),
                    "{bursts:?}"
                );
            }
        }
    }

    #[test]
    fn a_policy_that_drops_little_does_not_cover_for_the_hosts_firewall() {
        let mut ruleset = RulesetReadings::default();
        for second in 1..=3 {
            read(
                &mut ruleset,
                &[("cali-tw-pod0", second), ("FORWARD", 20 * second)],
            );
            ruleset.note_forward_drops(21);
        }
        let blame = blame(&ruleset, false);
        assert!(matches!(blame, Blame::Rule(_, Owner::HostFirewall, 40)));
    }
}
