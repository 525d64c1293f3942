//! One address that pods dial, with the endpoints that it leads to.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::{Attempt, Delivery, Lead, MAX_ENDPOINTS, Rules, Sender, Way};
use crate::base::clock::Moment;
use crate::engine::tries::PROOF_LASTS;

#[derive(Clone, Debug)]
pub struct Destination {
    /// Every connection to the address, whichever way it took.
    pub overall: Delivery,
    /// Those that left this node as they came.
    pub unchanged: Delivery,
    /// Those that conntrack never listed.
    pub unlisted: Delivery,
    pub endpoints: BTreeMap<SocketAddr, Endpoint>,
    pub rules: Option<(Rules, Moment)>,
    /// Whether this node has ever served it as a Service.
    pub was_service: bool,
    /// Whether it has answered while no rule served it. Then something else does.
    pub answers_without_rules: bool,
    /// Whether it has answered packets that had the host's address.
    pub answers_the_host: bool,
    /// When the rules last dropped an endpoint.
    pub lost_an_endpoint: Option<Moment>,
    pub last_client: Option<IpAddr>,
    pub last_used: Moment,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub delivery: Delivery,
    /// When the rules were last seen to lead there.
    pub listed: Moment,
}

impl Destination {
    pub fn new(now: Moment) -> Self {
        Self {
            overall: Delivery::default(),
            unchanged: Delivery::default(),
            unlisted: Delivery::default(),
            endpoints: BTreeMap::new(),
            rules: None,
            was_service: false,
            answers_without_rules: false,
            answers_the_host: false,
            lost_an_endpoint: None,
            last_client: None,
            last_used: now,
        }
    }

    pub fn lead(&self) -> Option<&Lead> {
        Some(&self.rules.as_ref()?.0.lead)
    }

    pub fn name(&self) -> Option<&str> {
        self.rules.as_ref()?.0.service.as_deref()
    }

    pub fn note(&mut self, attempt: &Attempt, is_answer: bool, now: Moment) {
        let sent = attempt.time.first;
        self.last_used = now;
        self.last_client = attempt.sender.address().or(self.last_client);
        if let Way::StraightTo(address) = attempt.way {
            let endpoint = self.endpoints.get_mut(&address);
            return endpoint
                .into_iter()
                .for_each(|it| it.delivery.note(attempt, is_answer));
        }
        self.overall.note(attempt, is_answer);
        let has_hosts_address = attempt.sender == Sender::Host || attempt.way == Way::Masqueraded;
        self.answers_the_host |= is_answer && has_hosts_address;
        match attempt.way {
            Way::Endpoint(address) => {
                self.was_service = true;
                let is_outdated =
                    |(rules, read): &(Rules, Moment)| *read > sent && rules.lead.excludes(address);
                if !self.rules.as_ref().is_some_and(is_outdated)
                    && let Some(endpoint) = self.list(address, sent)
                {
                    endpoint.delivery.note(attempt, is_answer);
                }
            }
            Way::Unchanged | Way::Unlisted if attempt.sender != Sender::Host => {
                let is_ruleless =
                    |(rules, read): &(Rules, Moment)| *read < sent && !rules.lead.is_served();
                self.answers_without_rules |=
                    is_answer && self.rules.as_ref().is_some_and(is_ruleless);
                match attempt.way {
                    Way::Unchanged => self.unchanged.note(attempt, is_answer),
                    _ => self.unlisted.note(attempt, is_answer),
                }
            }
            _ => {}
        }
        if is_answer && matches!(attempt.way, Way::Endpoint(_) | Way::Masqueraded) {
            self.answers_without_rules &= attempt.way == Way::Masqueraded;
        }
    }

    pub fn read_rules(&mut self, rules: Rules, now: Moment) {
        if self.lead().is_some_and(|it| !it.is_served()) && rules.lead.is_served() {
            self.overall.forget_losses();
        }
        self.was_service |= rules.lead.is_served();
        if self.endpoints.keys().any(|it| rules.lead.excludes(*it)) {
            self.lost_an_endpoint = Some(now);
        }
        self.endpoints
            .retain(|address, _| !rules.lead.excludes(*address));
        // Of disputed endpoints, only connections show which are in use.
        if let Lead::Endpoints(addresses) = &rules.lead {
            addresses.iter().for_each(|it| _ = self.list(*it, now));
        }
        self.rules = Some((rules, now));
    }

    /// `None` if there is no room for another endpoint.
    fn list(&mut self, address: SocketAddr, at: Moment) -> Option<&mut Endpoint> {
        if self.endpoints.len() == MAX_ENDPOINTS && !self.endpoints.contains_key(&address) {
            return None;
        }
        let endpoint = (self.endpoints.entry(address)).or_insert_with(|| Endpoint {
            delivery: Delivery::default(),
            listed: at,
        });
        endpoint.listed = endpoint.listed.max(at);
        Some(endpoint)
    }

    pub fn age(&mut self, now: Moment) {
        let lead = self.rules.as_ref().map(|it| it.0.lead.endpoints());
        self.endpoints.retain(|address, it| {
            now.since(it.listed) < PROOF_LASTS || lead.is_some_and(|all| all.contains(address))
        });
        let of_endpoints = self.endpoints.values_mut().map(|it| &mut it.delivery);
        for delivery in
            of_endpoints.chain([&mut self.overall, &mut self.unchanged, &mut self.unlisted])
        {
            delivery.age(now);
        }
    }

    /// Whether every endpoint is silent or gives errors. Without endpoints, whether the address itself is.
    pub fn is_lost(&self) -> bool {
        let fails = |it: &Delivery| it.host.silence().or(it.names.silence()).is_some();
        match self.endpoints.is_empty() {
            true => fails(&self.overall),
            false => self.endpoints.values().all(|it| fails(&it.delivery)),
        }
    }

    pub fn has_losses(&self) -> bool {
        self.overall.has_losses() || self.endpoints.values().any(|it| it.delivery.has_losses())
    }
}
