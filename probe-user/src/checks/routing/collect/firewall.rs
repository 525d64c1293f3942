//! Reads the ruleset when a verdict needs it. The larger the ruleset, the less often it is read.

use std::io;
use std::time::Duration;

use super::ruleset as firewall;
use crate::base::clock::Moment;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{Input, Observations};
use crate::engine::watch::budget::Budget;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::ruleset::Generation;

/// After drops begin, the first readings come each second, and later readings after this pause.
const SETTLED_PAUSE: Duration = Duration::from_secs(4);
const FIRST_READINGS: u32 = 4;
const NAT_PAUSE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Default, PartialEq)]
struct Wanted {
    dropping_rules: bool,
    nat: bool,
}

pub struct FirewallReader {
    helper: Helper<Wanted, Vec<Input>>,
    next_dropping_rules: Moment,
    next_nat: Moment,
}

impl FirewallReader {
    pub fn start() -> io::Result<Self> {
        let (mut for_drops, mut for_nat) = (Budget::new(), Budget::new());
        let mut generation = None;
        let read = move |wanted: Wanted| {
            let dropping = wanted
                .dropping_rules
                .then(|| for_drops.spend(read_dropping_rules));
            let nat = wanted
                .nat
                .then(|| for_nat.spend(|| read_nat(&mut generation)));
            [dropping, nat]
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
                .collect()
        };
        Ok(Self {
            helper: Helper::start("firewall", Duration::ZERO, read)?,
            next_dropping_rules: Moment::BOOT,
            next_nat: Moment::BOOT,
        })
    }

    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        for input in self
            .helper
            .reply()
            .into_iter()
            .flat_map(|(_, inputs)| inputs)
        {
            if !matches!(&input, Input::Nat(nat) if *nat == routing.observations.nat) {
                routing.apply(now, input);
            }
        }
        if routing.observations.has_netfilter_drops() && !routing.observations.ruleset.is_awaited {
            routing.apply(now, Input::RulesAwaited);
        }
        let observations = &routing.observations;
        let is_new = observations.ruleset.readings < FIRST_READINGS
            && observations.ruleset.failure.is_none();
        let wanted = Wanted {
            dropping_rules: observations.has_netfilter_drops()
                && (is_new || now >= self.next_dropping_rules),
            nat: needs_nat(observations) && now >= self.next_nat,
        };
        if wanted != Wanted::default() {
            self.helper.ask_if_due(Moment::now(), || {
                if wanted.dropping_rules {
                    self.next_dropping_rules = now + SETTLED_PAUSE;
                }
                if wanted.nat {
                    self.next_nat = now + NAT_PAUSE;
                }
                wanted
            });
        }
    }
}

fn needs_nat(observations: &Observations) -> bool {
    observations
        .flannel
        .as_ref()
        .is_some_and(|it| it.masquerades)
        || observations
            .overlays
            .values()
            .any(|it| it.settings.bridge_filter_off.is_some())
}

/// `None` if the rules changed during the reading.
fn read_dropping_rules() -> Option<Input> {
    match firewall::dropping_rules() {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => None,
        reading => Some(Input::DroppingRules(reading.map_err(|it| it.to_string()))),
    }
}

/// `None` if nothing has changed since `known`, or if the rules changed during the reading.
fn read_nat(known: &mut Option<Generation>) -> Option<Input> {
    let current = Generation::current().ok();
    if current.is_some() && current == *known {
        return None;
    }
    match firewall::nat() {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => None,
        reading => {
            *known = current.filter(|_| reading.is_ok());
            Some(Input::Nat(reading.ok()))
        }
    }
}
