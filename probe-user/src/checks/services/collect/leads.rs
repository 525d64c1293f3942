//! Reads where this node's rules lead the targets that matter: when the rules change, and on suspicion.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::cilium::Cilium;
use super::ipvs::Ipvs;
use super::netfilter::Netfilter;
use crate::base::clock::Moment;
use crate::checks::services::rules::schedule;
use crate::checks::services::state::{
    Input, Lead, MAX_ENDPOINTS, Reading, RuleSet, Rules, Services, Target,
};
use crate::engine::settings::Settings;
use crate::engine::watch::budget::Budget;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::bpf::pinned::PLUGINS_FOLDER;
use crate::sys::root::HostRoot;
use crate::sys::ruleset::Generation;
use crate::sys::{memory, route_lookup};

const PAUSE_IN_DOUBT: Duration = Duration::from_millis(500);
/// How often to ask whether the rules have changed.
const PAUSE_AT_REST: Duration = Duration::from_secs(3);
/// How often to read rules that announce no change.
const UNANNOUNCED_PAUSE: Duration = Duration::from_secs(30);

pub struct LeadReader {
    helper: Helper<Question, Option<Reading>>,
    next_at_rest: Moment,
    asked: Vec<Target>,
}

#[derive(Clone, PartialEq)]
struct Question {
    /// Each with a client, since rules may test the source.
    targets: Vec<(Target, Option<IpAddr>)>,
    is_in_doubt: bool,
    wants_invalid_drops: bool,
}

struct Reader {
    root: HostRoot,
    at_rest: Budget,
    in_doubt: Budget,
    last: Option<Last>,
}

struct Last {
    reading: Reading,
    at: Moment,
    generation: Option<Generation>,
    /// Whether any change since would show in the generation.
    announces_changes: bool,
}

impl LeadReader {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let mut reader = Reader {
            root: HostRoot::open(&settings.host_root)?,
            at_rest: Budget::at_rest(),
            in_doubt: Budget::new(),
            last: None,
        };
        Ok(Self {
            helper: Helper::start("service rules", PAUSE_IN_DOUBT, move |it| {
                reader.answer(&it)
            })?,
            next_at_rest: Moment::BOOT,
            asked: Vec::new(),
        })
    }

    pub fn follow(&mut self, services: &mut Feed<Services>, now: Moment) {
        if let Some((_, Some(reading))) = self.helper.reply() {
            services.apply(now, Input::Rules(reading));
        }
        let (targets, is_in_doubt) = (
            schedule::targets_to_read(services),
            schedule::needs_rules(services, now),
        );
        let is_new = services.needed().any(|it| !self.asked.contains(&it));
        if is_in_doubt || is_new || (!targets.is_empty() && now >= self.next_at_rest) {
            self.helper.ask_if_due(now, || {
                (self.next_at_rest, self.asked) = (now + PAUSE_AT_REST, targets.clone());
                let client = |target| services.destinations.get(&target)?.last_client;
                Question {
                    targets: targets.into_iter().map(|it| (it, client(it))).collect(),
                    is_in_doubt: is_in_doubt || is_new,
                    wants_invalid_drops: schedule::needs_invalid_drops(services),
                }
            });
        }
    }
}

impl Reader {
    /// `None` if there is nothing new to say, or no time to read.
    fn answer(&mut self, question: &Question) -> Option<Reading> {
        let (generation, now) = (Generation::current().ok(), Moment::now());
        if let Some(last) = self
            .last
            .as_ref()
            .filter(|it| it.generation == generation && !question.wants_invalid_drops)
        {
            let has_all = (question.targets.iter())
                .all(|(wanted, _)| last.reading.targets.iter().any(|it| it.0 == *wanted));
            match (has_all, question.is_in_doubt) {
                (true, true) if last.announces_changes => return Some(last.reading.clone()),
                (true, false)
                    if last.announces_changes || now.since(last.at) < UNANNOUNCED_PAUSE =>
                {
                    return None;
                }
                _ => {}
            }
        }
        let budget = if question.is_in_doubt {
            &mut self.in_doubt
        } else {
            &mut self.at_rest
        };
        let reading = match budget.spend(|| read(&self.root, question))? {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return None,
            Err(error) => unreadable(question, &error),
            Ok(reading) => reading,
        };
        memory::release_freed();
        let is_elsewhere =
            reading.other_proxy.is_some() || reading.rule_sets.iter().any(|it| it.name == IPVS);
        let is_own = reading
            .targets
            .iter()
            .any(|it| it.1.lead == Lead::ThisNode || matches!(it.1.lead, Lead::Unknown(_)));
        self.last = Some(Last {
            reading: reading.clone(),
            at: now,
            generation,
            announces_changes: generation.is_some_and(|it| it.shows_every_change())
                && !is_elsewhere
                && !is_own
                && !reading.rule_sets.is_empty(),
        });
        Some(reading)
    }
}

const IPVS: &str = "IPVS";

fn unreadable(question: &Question, error: &io::Error) -> Reading {
    let unknown = Rules {
        service: None,
        lead: Lead::Unknown(format!("the ruleset cannot be read: {error}")),
        forward_drop: None,
    };
    Reading {
        targets: question
            .targets
            .iter()
            .map(|it| (it.0, unknown.clone()))
            .collect(),
        ..Reading::default()
    }
}

fn read(root: &HostRoot, question: &Question) -> io::Result<Reading> {
    let (netfilter, cilium) = (Netfilter::read()?, Cilium::open(root));
    let ipvs = Ipvs::read(question.targets.iter().map(|it| it.0))?;
    let other_proxy = cilium
        .as_ref()
        .map(|_| "Cilium")
        .or_else(|| other_proxy(root));
    let mut rule_sets = netfilter.rule_sets()?;
    rule_sets.extend(ipvs.has_services.then(|| RuleSet {
        name: IPVS.into(),
        is_reached: true,
    }));
    let mut targets = Vec::new();
    for &(target, client) in &question.targets {
        let is_local = route_lookup::is_local(target.address.ip());
        let mut rules = netfilter.rules_for(target, client, is_local)?;
        let of_cilium = cilium.as_ref().and_then(|it| it.lead(target));
        rules.lead = match (of_cilium, ipvs.lead(target), rules.lead) {
            (Some(lead), ..) => lead,
            // A cache that has taken over the address is reached without conntrack, and so without NAT.
            (_, _, lead @ (Lead::ThisNode | Lead::Bypassed(_))) => lead,
            (_, Some(Lead::Endpoints(ours)), Lead::Endpoints(theirs)) if ours != theirs => {
                Lead::Disputed([ours, theirs].concat())
            }
            (_, Some(lead), _) => lead,
            (.., Lead::Nowhere) if is_local && !super::ipvs::holds_service_addresses() => {
                Lead::ThisNode
            }
            (.., Lead::Nowhere)
                if let Some(proxy) = other_proxy
                    && rule_sets.is_empty() =>
            {
                Lead::Unknown(format!("{proxy} serves Services here"))
            }
            (.., lead) => lead,
        };
        if let Lead::Endpoints(all) | Lead::Disputed(all) = &mut rules.lead {
            all.sort_unstable();
            all.dedup();
            all.truncate(MAX_ENDPOINTS);
        }
        targets.push((target, rules));
    }
    let served = targets.iter().filter(|it| it.1.lead.is_served());
    Ok(Reading {
        unrouted: served
            .map(|it| it.0)
            .find(|it| route_lookup::route_error(it.address).is_some()),
        rule_sets,
        other_proxy: other_proxy.map(String::from),
        targets,
        invalid_drop: question
            .wants_invalid_drops
            .then(|| netfilter.invalid_drop())
            .transpose()?
            .flatten(),
    })
}

fn other_proxy(root: &HostRoot) -> Option<&'static str> {
    let pins = root.list(PLUGINS_FOLDER).unwrap_or_default();
    let mut names = pins.iter().filter_map(|it| it.file_name()?.to_str());
    if names.any(|it| it.starts_with("cali_v") && it.contains("_nat_fe")) {
        return Some("Calico's eBPF mode");
    }
    nix::net::if_::if_nametoindex("ovs-system")
        .ok()
        .map(|_| "Open vSwitch")
}
