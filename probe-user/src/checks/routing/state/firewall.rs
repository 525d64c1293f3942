//! The netfilter rules that drop or masquerade, and how many packets each has dropped lately.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The most rules of one reading that are kept.
pub const MAX_FIREWALL_RULES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    Input,
    Forward,
    Output,
    Postrouting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Drops or rejects.
    Drop,
    /// Queues the packet for a program to decide.
    Queue,
    /// Masquerades, or changes the source address in any other way.
    Masquerade,
    /// Accepts packets for some ports.
    AcceptPorts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallTable {
    /// `ip`, `ip6` or `inet`.
    pub family: String,
    pub name: String,
    /// True for a table of iptables-legacy, which `nft` does not show.
    pub is_legacy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallRule {
    /// The hook from which packets can reach the rule.
    pub hook: Hook,
    pub table: FirewallTable,
    pub chain: String,
    /// The rule's number in the chain, from 1. `None` for the chain's policy.
    pub position: Option<usize>,
    pub effect: Effect,
    /// `None` if the rule has no counter.
    pub packets: Option<u64>,
    /// The IPv4 source range that the rule matches, and whether the match is negated.
    pub source: Option<(IpNet, bool)>,
    pub tests_mark: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nat {
    pub masquerades: Vec<FirewallRule>,
    /// Whether kube-proxy has its rules here.
    pub has_services: bool,
    /// Whether kube-proxy marks a Service's packets for masquerading whatever their source.
    pub marks_every_source: bool,
}

/// What readings of the ruleset have shown since the present run of drops began.
#[derive(Clone, Debug, Default)]
pub struct RulesetReadings {
    /// Each rule, with the growth of its counter since the first reading.
    pub rules: Vec<(FirewallRule, u64)>,
    pub readings: u32,
    /// Whether a reading has been requested.
    pub is_awaited: bool,
    /// Pods' packets dropped since the first reading arrived.
    forward_drops: u64,
    /// The value of `forward_drops` when the latest reading arrived.
    drops_at_reading: u64,
    /// Drops counted before the previous reading arrived. Only these drops are sure to be in the
    /// latest reading's counters.
    pub counted_drops: u64,
    /// Why the latest reading failed.
    pub failure: Option<String>,
}

impl FirewallRule {
    /// kube-proxy's rule, and any other rule that tests a mark, masquerades only a few packets.
    fn may_masquerade(&self, subnet: IpNet) -> bool {
        let takes_source = self
            .source
            .is_none_or(|(range, is_negated)| match is_negated {
                true => !range.contains(&subnet),
                false => range.contains(&subnet) || subnet.contains(&range),
            });
        let is_for_a_few = self.tests_mark
            || self.chain.starts_with("KUBE-")
            || self.chain.starts_with("CNI-HOSTPORT");
        takes_source && !is_for_a_few
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (self.hook, self.position, &self.chain, &self.table)
            == (other.hook, other.position, &other.chain, &other.table)
    }
}

impl RulesetReadings {
    /// A reading leaves out the rules whose counter is 0.
    pub fn read(&mut self, reading: Result<Vec<FirewallRule>, String>) {
        let rules = match reading {
            Ok(rules) => rules,
            Err(failure) => return (self.rules, self.failure) = (Vec::new(), Some(failure)),
        };
        let with_growth = |rule: FirewallRule| {
            let earlier = self.rules.iter().find(|(it, _)| it.is_same_as(&rule));
            let (counted, growth) =
                earlier.map_or((0, 0), |(it, growth)| (it.packets.unwrap_or(0), *growth));
            let more = rule
                .packets
                .filter(|_| self.readings > 0)
                .unwrap_or(0)
                .saturating_sub(counted);
            (rule, growth.saturating_add(more))
        };
        self.rules = rules
            .into_iter()
            .take(MAX_FIREWALL_RULES)
            .map(with_growth)
            .collect();
        (self.readings, self.failure) = (self.readings.saturating_add(1), None);
        self.counted_drops = std::mem::replace(&mut self.drops_at_reading, self.forward_drops);
    }

    pub fn note_forward_drops(&mut self, count: u64) {
        if self.readings > 0 {
            self.forward_drops = self.forward_drops.saturating_add(count);
        }
    }
}

impl super::Observations {
    /// Whether a rule masquerades the pods' IPv4. `None` unless flannel says that one should.
    pub fn masquerades_pods(&self) -> Option<bool> {
        let lease = self.flannel.as_ref().filter(|it| it.masquerades)?;
        let subnet = lease.subnets.iter().find(|it| it.addr().is_ipv4())?.trunc();
        Some(
            self.nat
                .as_ref()?
                .masquerades
                .iter()
                .any(|it| it.may_masquerade(subnet)),
        )
    }
}
