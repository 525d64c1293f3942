//! Follows a pod's new connection through netfilter, as kube-proxy's iptables and nftables modes set it up.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::base::text::printable;
use crate::checks::services::state::{Lead, Protocol, RuleSet, Rules, Target};
use crate::sys::conntrack::{TCP, UDP};
use crate::sys::ruleset::{
    Action, BaseChain, Certainty, Ending, Family, Fate, Field, Hook, Packet, Place, Ruleset, Table,
    TableName, Tracking,
};

/// Where kube-proxy begins, in its iptables and its nftables mode.
const ENTRANCES: [&str; 2] = ["KUBE-SERVICES", "services"];
/// How the chain of one Service begins in each mode.
const SERVICE_CHAINS: [&str; 3] = ["KUBE-SVC-", "KUBE-SVL-", "service-"];
/// Where it rejects or drops connections to a Service without endpoints.
const EMPTY_SERVICES: [(&str, &str); 2] = [
    ("filter", "KUBE-SERVICES"),
    ("kube-proxy", "service-endpoints-check"),
];

pub struct Netfilter {
    ruleset: Ruleset,
    /// The tables that have the chain of any Service.
    with_services: BTreeSet<TableName>,
}

impl Netfilter {
    pub fn read() -> io::Result<Self> {
        let mut with_services = BTreeSet::new();
        let ruleset = Ruleset::read(
            |table| table != "mangle",
            |table, chain| {
                let is_kube_proxys =
                    ["nat", "kube-proxy"].contains(&&*table.name) && chain != EMPTY_SERVICES[1].1;
                if is_kube_proxys
                    && SERVICE_CHAINS.iter().any(|it| chain.starts_with(it))
                    && !with_services.contains(table)
                {
                    with_services.insert(table.clone());
                }
            },
        )?;
        Ok(Self {
            ruleset,
            with_services,
        })
    }

    /// The two address families of one back end are one set.
    pub fn rule_sets(&self) -> io::Result<Vec<RuleSet>> {
        let mut sets = Vec::<RuleSet>::new();
        for table in self
            .ruleset
            .tables
            .iter()
            .filter(|it| self.with_services.contains(&it.name))
        {
            let name = match (table.name.is_legacy, &*table.name.name) {
                (true, _) => "iptables-legacy",
                (false, "nat") => "iptables-nft",
                (false, _) => "nftables",
            };
            let is_reached = is_reached(table)?;
            match sets.iter_mut().find(|it| it.name == name) {
                Some(set) => set.is_reached |= is_reached,
                None => sets.push(RuleSet {
                    name: name.into(),
                    is_reached,
                }),
            }
        }
        Ok(sets)
    }

    pub fn rules_for(
        &self,
        target: Target,
        client: Option<IpAddr>,
        is_local: bool,
    ) -> io::Result<Rules> {
        let packet = Packet {
            is_for_this_host: is_local,
            ..packet(target, client)
        };
        let (mut leads, mut service, mut obstacle) = (Vec::<Vec<Ending>>::new(), None, None);
        for (table, base) in self
            .ruleset
            .chains_at(Hook::Prerouting, target.address.is_ipv6())
        {
            let endings = table.follow(base, &packet)?;
            let certain = |fate| {
                endings
                    .iter()
                    .find(|it| it.fate == fate && it.certainty == Certainty::Certain)
            };
            if let Some(ending) = certain(Fate::Untracked) {
                let lead = if is_local {
                    Lead::ThisNode
                } else {
                    Lead::Bypassed(format!(
                        "a NOTRACK rule in {}",
                        chain_of(table, &ending.way[0].chain)
                    ))
                };
                return Ok(Rules {
                    service: None,
                    lead,
                    forward_drop: None,
                });
            } else if !base.translates {
                continue;
            }
            let ended_early = certain(Fate::Accepted)
                .and_then(|it| it.way.last())
                .filter(|it| it.position.is_some());
            obstacle = obstacle.or(ended_early.map(|it| describe(table, it)));
            let translating = Vec::from_iter(
                endings
                    .into_iter()
                    .filter(|it| matches!(it.fate, Fate::Translated(_) | Fate::Redirected)),
            );
            // In kube-proxy's own chains only session affinity is uncertain, and it picks among the same endpoints.
            if let Some((ending, what)) = translating.iter().find_map(|it| {
                depends_on(it)
                    .filter(|_| !is_of_a_service(it))
                    .map(|what| (it, what))
            }) && !translating.iter().any(is_of_a_service)
            {
                let lead = Lead::Unknown(format!(
                    "{} depends on {what}",
                    describe(table, ending.way.last().expect("a rule ended it"))
                ));
                return Ok(Rules {
                    service: None,
                    lead,
                    forward_drop: None,
                });
            }
            service = service.or_else(|| translating.iter().find_map(|it| name_on(&it.way)));
            let is_sure = |it: &Ending| is_of_a_service(it) || depends_on(it).is_none();
            leads.extend(
                Some(Vec::from_iter(translating.into_iter().filter(is_sure)))
                    .filter(|it| !it.is_empty()),
            );
        }
        let of_sets = Vec::from_iter(
            leads
                .iter()
                .map(|endings| BTreeSet::from_iter(endings.iter().filter_map(endpoint))),
        );
        let all = Vec::from_iter(of_sets.iter().flatten().copied());
        let lead = match &of_sets[..] {
            [] => return self.without_translation(&packet, obstacle),
            _ if all.is_empty() => {
                Lead::Unknown("a rule redirects it to a program on this node".into())
            }
            [first, rest @ ..] if rest.iter().all(|it| it == first) => Lead::Endpoints(all),
            _ => Lead::Disputed(all),
        };
        let remote = leads[0]
            .iter()
            .find(|it| is_local && endpoint(it).is_some());
        let forward_drop = remote
            .map(|it| self.catch_all_drop(&packet, it))
            .transpose()?
            .flatten();
        Ok(Rules {
            service,
            lead,
            forward_drop,
        })
    }

    fn without_translation(&self, packet: &Packet, obstacle: Option<String>) -> io::Result<Rules> {
        let rules = |service, lead| {
            Ok(Rules {
                service,
                lead,
                forward_drop: None,
            })
        };
        let family = if packet.destination.is_ipv6() {
            Family::Ip6
        } else {
            Family::Ip
        };
        for table in self
            .ruleset
            .tables
            .iter()
            .filter(|it| it.name.family == family)
        {
            for (_, chain) in EMPTY_SERVICES.iter().filter(|it| it.0 == table.name.name) {
                let endings = table.follow(&from_chain(chain), packet)?;
                if let Some(ending) = endings
                    .iter()
                    .find(|it| matches!(it.fate, Fate::Rejected | Fate::Dropped))
                {
                    return rules(name_on(&ending.way), Lead::NoEndpoints);
                }
            }
            for chain in ENTRANCES
                .iter()
                .filter(|_| self.with_services.contains(&table.name))
            {
                if let Some(ending) = table
                    .follow(&from_chain(chain), packet)?
                    .iter()
                    .find(|it| is_of_a_service(it) && endpoint(it).is_some())
                {
                    let by = obstacle.unwrap_or_else(|| {
                        format!(
                            "a missing jump or an earlier rule in {}",
                            chain_of(table, "PREROUTING")
                        )
                    });
                    return rules(name_on(&ending.way), Lead::Bypassed(by));
                }
            }
        }
        rules(None, Lead::Nowhere)
    }

    /// The policy or the last rule that drops the translated packet, if no other rule can.
    fn catch_all_drop(&self, packet: &Packet, translation: &Ending) -> io::Result<Option<String>> {
        let translated = Packet {
            destination: endpoint(translation).unwrap_or(packet.destination),
            mark: translation.mark,
            tracking: Tracking::Translated,
            is_for_this_host: false,
            ..packet.clone()
        };
        let mut drops = Vec::new();
        for (table, base) in self
            .ruleset
            .chains_at(Hook::Forward, packet.destination.is_ipv6())
        {
            let endings = table.follow(base, &translated)?.into_iter();
            let dropping = endings.filter(|it| matches!(it.fate, Fate::Dropped | Fate::Rejected));
            drops.extend(dropping.filter_map(|mut it| Some((table, it.way.len(), it.way.pop()?))));
        }
        let are_all_catch_alls = drops
            .iter()
            .all(|(_, depth, place)| !place.has_tests && *depth == 1);
        Ok(drops
            .first()
            .filter(|_| are_all_catch_alls)
            .map(|(table, _, place)| describe(table, place)))
    }

    /// The rule that drops forwarded packets for being INVALID, and its counter.
    pub fn invalid_drop(&self) -> io::Result<Option<(String, u64)>> {
        let mut found = Vec::new();
        for anywhere in [
            IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Ipv6Addr::UNSPECIFIED.into(),
        ] {
            let address = SocketAddr::new(anywhere, 0);
            let packet = Packet {
                tracking: Tracking::Invalid,
                ..Packet::new(TCP, address, address)
            };
            for (table, base) in self.ruleset.chains_at(Hook::Forward, anywhere.is_ipv6()) {
                for place in table
                    .follow(base, &packet)?
                    .iter()
                    .filter(|it| it.fate == Fate::Dropped)
                    .filter_map(|it| it.way.last())
                {
                    let rules = table.rules(&place.chain)?;
                    let rule = place.position.and_then(|it| rules.get(it - 1));
                    if rule.is_some_and(|it| {
                        it.reads(|field| matches!(field, Field::State | Field::XtablesState))
                    }) {
                        found.extend(place.packets.map(|count| (describe(table, place), count)));
                    }
                }
            }
        }
        Ok(found.into_iter().max_by_key(|it| it.1))
    }
}

fn packet(target: Target, client: Option<IpAddr>) -> Packet {
    let unknown = if target.address.is_ipv6() {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let protocol = if target.protocol == Protocol::Tcp {
        TCP
    } else {
        UDP
    };
    Packet::new(
        protocol,
        SocketAddr::new(client.unwrap_or(unknown), 0),
        target.address,
    )
}

/// Lets a packet begin at a chain that no hook leads to.
fn from_chain(name: &str) -> BaseChain {
    BaseChain {
        name: name.into(),
        hook: Hook::Prerouting,
        priority: 0,
        translates: false,
        drops_by_policy: false,
        policy_packets: None,
    }
}

/// Whether PREROUTING jumps to kube-proxy's entrance, and that to any Service.
fn is_reached(table: &Table) -> io::Result<bool> {
    let jumps_to = |action: &Option<Action>, starts: &[&str]| matches!(action, Some(Action::Jump(to) | Action::Goto(to)) if starts.iter().any(|it| to.starts_with(it)));
    for base in table
        .bases
        .iter()
        .filter(|it| it.hook == Hook::Prerouting && it.translates)
    {
        for entrance in ENTRANCES {
            if table
                .rules(&base.name)?
                .iter()
                .any(|it| jumps_to(&it.action, &[entrance]))
            {
                let rules = table.rules(entrance)?;
                return Ok(rules.iter().any(|it| {
                    jumps_to(&it.action, &SERVICE_CHAINS)
                        || matches!(it.action, Some(Action::VerdictFrom(_)))
                }));
            }
        }
    }
    Ok(false)
}

fn endpoint(ending: &Ending) -> Option<SocketAddr> {
    match ending.fate {
        Fate::Translated(to) => Some(to),
        _ => None,
    }
}

fn depends_on(ending: &Ending) -> Option<&'static str> {
    match ending.certainty {
        Certainty::DependsOn(what) => Some(what),
        Certainty::Certain | Certainty::ByChance => None,
    }
}

fn is_of_a_service(ending: &Ending) -> bool {
    (ending.way.iter()).any(|place| SERVICE_CHAINS.iter().any(|it| place.chain.starts_with(it)))
}

/// A comment begins `namespace/name:port`, and an nftables chain is `service-HASH-namespace/name/tcp/port`.
fn name_on(way: &[Place]) -> Option<String> {
    way.iter().find_map(|place| {
        let of_chain = || Some(place.chain.strip_prefix("service-")?.split_once('-')?.1);
        let word = place
            .comment
            .as_deref()
            .and_then(|it| it.split(' ').find(|word| word.contains('/')))
            .or_else(of_chain)?;
        let mut parts = word.split(['/', ':']);
        let (namespace, name) = (parts.next()?, parts.next()?);
        Some(printable(format!("{namespace}/{name}"), 128))
    })
}

fn chain_of(table: &Table, chain: &str) -> String {
    let legacy = if table.name.is_legacy {
        " of iptables-legacy"
    } else {
        ""
    };
    format!(
        "chain {} (table {}{legacy})",
        printable(chain, 128),
        printable(&table.name.name, 128)
    )
}

fn describe(table: &Table, place: &Place) -> String {
    match place.position {
        Some(position) => format!("rule {position} of {}", chain_of(table, &place.chain)),
        None => format!("the policy of {}", chain_of(table, &place.chain)),
    }
}
