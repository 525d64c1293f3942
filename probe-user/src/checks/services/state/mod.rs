//! All that the `services` check knows. It changes only by an [`Input`], or as time passes.
//!
//! This folder does no I/O, and gives no verdict.

mod delivery;
mod destination;
mod input;
mod signs;
mod way_out;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

pub use self::delivery::Delivery;
pub use self::destination::{Destination, Endpoint};
pub use self::input::{
    Attempt, HairpinFault, Input, Kubelet, Lead, MAX_ENDPOINTS, Probing, Protocol, Proxy, Reading,
    Reply, RuleSet, Rules, Sender, Sign, Target, Way,
};
pub use self::signs::{MAX_LASTING_FLOWS, Signs};
pub use self::way_out::{Outside, WayOut};
use crate::base::clock::{Moment, Span};
use crate::base::net::is_private;
use crate::engine::assessment::Trouble;
use crate::engine::tries::{PROOF_LASTS, Tries, WINDOW};

/// Past this, the destination that was used least lately makes room. Those that fail go last.
const MAX_DESTINATIONS: usize = 256;
const MAX_HAIRPINS: usize = 64;
/// What was sent during another check's trouble may time out this long after it.
const TROUBLE_LINGERS: Duration = Duration::from_secs(4);
/// How kube-proxy's rules name the API server's Service.
const API_SERVICE: &str = "default/kubernetes";

#[derive(Debug, Default)]
pub struct Services {
    pub kubelet: Kubelet,
    pub api_service: Option<SocketAddr>,
    pub proxy: Proxy,
    /// Since when `proxy` has been in that state.
    pub proxy_since: Option<Moment>,
    /// Whether kube-proxy or its rules have ever been seen here.
    pub has_had_proxy: bool,
    pub probing: Probing,
    pub rule_sets: Vec<RuleSet>,
    pub other_proxy: Option<String>,
    pub unrouted: Option<Target>,
    pub invalid_drop: Option<(String, u64)>,
    pub destinations: BTreeMap<Target, Destination>,
    /// The pods that fail when a Service leads back to themselves.
    pub hairpins: BTreeMap<IpAddr, (Target, HairpinFault, Tries)>,
    pub signs: Signs,
    pub way_out: WayOut,
    pub outside_name: Tries,
    /// When any Service last answered a pod, and the witness.
    pub service_answer: Option<Moment>,
    pub witness_answer: Option<Moment>,
    pub trouble: Trouble,
    /// The trouble before that, and when it ended.
    earlier_trouble: Option<(Trouble, Moment)>,
    pub blind: Vec<String>,
}

/// Why the whole cluster depends on a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Dns,
    ApiService,
    /// Where the kubelet finds the API server. It is no Service.
    ApiServer,
}

impl Services {
    pub fn take(&mut self, now: Moment, input: Input) {
        match input {
            Input::Kubelet(kubelet) => self.kubelet = kubelet,
            Input::Proxy(proxy) => {
                if std::mem::discriminant(&proxy) != std::mem::discriminant(&self.proxy) {
                    self.proxy_since = Some(now);
                }
                self.has_had_proxy |= matches!(proxy, Proxy::Running | Proxy::Failing(_));
                self.proxy = proxy;
            }
            Input::ApiService(address) => self.api_service = Some(address),
            Input::Probing(probing) => self.probing = probing,
            Input::Attempt(attempt) => self.note_attempt(&attempt, now),
            Input::Rules(reading) => self.read_rules(reading, now),
            Input::Sign(sign) => self.note_sign(sign, now),
            Input::Trouble(trouble) => {
                self.earlier_trouble = Some((std::mem::replace(&mut self.trouble, trouble), now));
            }
            Input::Blind(reasons) => self.blind = reasons,
        }
    }

    pub fn role(&self, target: Target) -> Option<Role> {
        if target.is_dns() && self.kubelet.dns.contains(&target.address.ip()) {
            Some(Role::Dns)
        } else if target.protocol == Protocol::Udp {
            None
        } else if self.kubelet.api_server.contains(&target.address) {
            Some(Role::ApiServer)
        } else {
            (self.api_service == Some(target.address)).then_some(Role::ApiService)
        }
    }

    /// The Services that the cluster needs.
    pub fn needed(&self) -> impl Iterator<Item = Target> {
        let dns = self.kubelet.dns.iter().map(|it| Target::dns(*it));
        let all = dns.chain(self.api_service.map(Target::tcp));
        all.filter(|it| self.role(*it) != Some(Role::ApiServer))
    }

    /// True for what has been a Service here, and for an address near one of those that the cluster needs.
    pub fn may_be_service(&self, target: Target) -> bool {
        let address = target.address.ip();
        let is_near = |needed: Target| {
            let needed = needed.address.ip();
            IpNet::new_assert(needed, if needed.is_ipv4() { 12 } else { 108 }).contains(&address)
        };
        self.destinations
            .get(&target)
            .is_some_and(|it| it.was_service)
            || self
                .needed()
                .any(|it| it == target || (is_private(address) && is_near(it)))
    }

    pub fn dns_servers(&self) -> impl Iterator<Item = IpAddr> {
        let dns = self
            .kubelet
            .dns
            .iter()
            .filter_map(|it| self.destinations.get(&Target::dns(*it)));
        dns.flat_map(|it| it.endpoints.keys()).map(SocketAddr::ip)
    }

    fn destination(&mut self, target: Target, now: Moment) -> &mut Destination {
        if self.destinations.len() >= MAX_DESTINATIONS && !self.destinations.contains_key(&target) {
            let spare = self
                .destinations
                .iter()
                .filter(|(it, _)| self.role(**it).is_none());
            if let Some((&oldest, _)) = spare.min_by_key(|(_, it)| (it.has_losses(), it.last_used))
            {
                self.destinations.remove(&oldest);
            }
        }
        self.destinations
            .entry(target)
            .or_insert_with(|| Destination::new(now))
    }

    fn note_attempt(&mut self, attempt: &Attempt, now: Moment) {
        let Attempt {
            sender,
            target,
            way,
            reply,
            time,
        } = *attempt;
        let role = self.role(target);
        // An application that does not listen has still been reached. DNS and the API server must listen.
        let is_answer = match reply {
            Reply::Answered | Reply::Resolved | Reply::DnsError(_) => true,
            Reply::Refused => role.is_none(),
            Reply::Timeout | Reply::NoRoute => false,
        };
        if let (Way::Itself(fault), Some(pod)) = (way, sender.address()) {
            return self.note_hairpin(pod, target, fault.filter(|_| !is_answer), time);
        }
        let is_of_a_service = matches!(way, Way::Endpoint(_))
            || (matches!(role, Some(Role::Dns | Role::ApiService))
                && !matches!(way, Way::StraightTo(_)));
        if is_answer && is_of_a_service && sender != Sender::Host {
            self.service_answer = self.service_answer.max(Some(time.last));
        }
        if is_answer && matches!(sender, Sender::Witness(_)) {
            self.witness_answer = Some(now);
        }
        if is_answer && !is_of_a_service && !matches!(way, Way::StraightTo(_)) {
            self.way_out.note_answer(attempt);
        }
        if way == Way::Masqueraded {
            let part = Outside::of(target.address.ip());
            let alike = self
                .destinations
                .iter_mut()
                .filter(|(it, _)| Outside::of(it.address.ip()) == part);
            let outdated = alike.filter(|(_, it)| {
                it.unchanged
                    .pods
                    .lost()
                    .is_some_and(|lost| lost.span.last <= time.last)
            });
            outdated.for_each(|(_, it)| it.unchanged.forget(sender));
        }
        self.destination(target, now).note(attempt, is_answer, now);
    }

    fn note_hairpin(
        &mut self,
        pod: IpAddr,
        target: Target,
        fault: Option<HairpinFault>,
        time: Span,
    ) {
        match fault {
            None => _ = self.hairpins.remove(&pod),
            Some(fault)
                if self.hairpins.len() < MAX_HAIRPINS || self.hairpins.contains_key(&pod) =>
            {
                let hairpin = self
                    .hairpins
                    .entry(pod)
                    .or_insert((target, fault, Tries::default()));
                hairpin.2.lose(time, 1);
            }
            Some(_) => {}
        }
    }

    fn read_rules(&mut self, reading: Reading, now: Moment) {
        if let Some(((_, before), (_, count))) = self
            .invalid_drop
            .as_ref()
            .zip(reading.invalid_drop.as_ref())
        {
            signs::extend(
                &mut self.signs.invalid_drops,
                now,
                count.saturating_sub(*before),
            );
        }
        self.has_had_proxy |= !reading.rule_sets.is_empty();
        (self.rule_sets, self.other_proxy) = (reading.rule_sets, reading.other_proxy);
        (self.unrouted, self.invalid_drop) = (reading.unrouted, reading.invalid_drop);
        for (target, rules) in reading.targets {
            if rules.service.as_deref() == Some(API_SERVICE) && target.protocol == Protocol::Tcp {
                self.api_service.get_or_insert(target.address);
            }
            for (_, flow) in self
                .signs
                .lasting_flows
                .iter_mut()
                .filter(|((it, _), _)| *it == target)
            {
                // Without endpoints, a flow that no rule translated loses nothing.
                let is_stale = rules.lead.is_served()
                    && rules.lead.excludes(flow.endpoint)
                    && (flow.endpoint != target.address || !rules.lead.endpoints().is_empty());
                flow.stale_since = is_stale.then(|| flow.stale_since.unwrap_or(now));
            }
            self.destination(target, now).read_rules(rules, now);
        }
    }

    fn note_sign(&mut self, sign: Sign, now: Moment) {
        match sign {
            Sign::LastingFlow {
                client,
                target,
                endpoint,
                sent,
            } => self.signs.note_flow((target, client), endpoint, sent),
            Sign::StrayAnswer {
                server,
                client,
                at,
                udp_timeout,
            } => {
                // Only a node that translated the question has to know its answer.
                let was_translated = match client {
                    Some(client) => {
                        self.dns_servers().any(|it| it == server) && self.is_local_client(client)
                    }
                    None => {
                        self.dns_servers().any(|it| it == server)
                            || self.destinations.contains_key(&Target::dns(server))
                    }
                };
                if was_translated {
                    let streak = signs::one_more(self.signs.stray_answers.map(|it| it.0), at);
                    self.signs.stray_answers = Some((streak, server, udp_timeout));
                }
            }
            Sign::StraySegment { service, endpoint } => {
                let streak = signs::one_more(self.signs.stray_segments.map(|it| it.0), now);
                self.signs.stray_segments = Some((streak, service, endpoint));
            }
            Sign::Failures {
                invalid,
                insert_failed,
            } => {
                signs::extend(&mut self.signs.invalid, now, invalid.into());
                signs::extend(&mut self.signs.insert_failed, now, insert_failed.into());
            }
            Sign::Stalls(count) => signs::extend(&mut self.signs.stalls, now, count),
            Sign::OutsideName(true) => self.outside_name.answer(now),
            Sign::OutsideName(false) => _ = self.outside_name.lose(Span::at(now), 1),
        }
    }

    /// Pods of one node have addresses near each other, on all but a few networks.
    fn is_local_client(&self, client: IpAddr) -> bool {
        let near = crate::base::net::network_around(client, 24, 64);
        let mut of_services = self.destinations.values().filter(|it| it.was_service);
        of_services.any(|it| it.last_client.is_some_and(|known| near.contains(&known)))
    }

    pub fn age(&mut self, now: Moment) {
        self.earlier_trouble
            .take_if(|(_, ended)| now.since(*ended) > TROUBLE_LINGERS);
        let mut destinations = std::mem::take(&mut self.destinations);
        destinations.retain(|target, it| {
            self.role(*target).is_some() || now.since(it.last_used) < PROOF_LASTS
        });
        for (target, destination) in &mut destinations {
            destination.age(now);
            let endpoints = destination.endpoints.iter_mut();
            endpoints
                .filter(|(it, _)| self.is_troubled(it.ip()))
                .for_each(|(_, it)| it.delivery.forget_losses());
            let is_on_the_way_out = self.troubles().any(|it| it.is_on_the_way_out)
                && !self.may_be_service(*target)
                && !destination.was_service;
            if self.is_troubled(target.address.ip()) || is_on_the_way_out {
                destination.unchanged.forget_losses();
                destination.unlisted.forget_losses();
                if !destination.was_service {
                    destination.overall.forget_losses();
                }
            }
        }
        self.destinations = destinations;
        self.hairpins
            .values_mut()
            .for_each(|it| it.2.age(WINDOW, now));
        self.hairpins.retain(|_, it| it.2.lost().is_some());
        self.outside_name.age(WINDOW, now);
        self.signs.age(now);
    }

    fn troubles(&self) -> impl Iterator<Item = &Trouble> {
        self.earlier_trouble
            .iter()
            .map(|it| &it.0)
            .chain([&self.trouble])
    }

    /// Whether another check explains why `address` does not answer.
    pub fn is_troubled(&self, address: IpAddr) -> bool {
        (self.troubles())
            .any(|it| it.is_everywhere || it.ranges.iter().any(|range| range.contains(&address)))
    }
}
