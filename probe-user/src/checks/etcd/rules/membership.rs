//! Why a member cannot join. These must agree: the members and URLs in the manifest, the addresses
//! that etcd dials, and those from which its peers connect.
//!
//! A healthy cluster may differ in each of them, behind NAT or after `etcdctl member update`. So a
//! difference explains a fault that is seen, and is none itself.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{EndpointFault, Lost, quorum};
use crate::base::clock::{Moment, Span};
use crate::base::text::some_of;
use crate::checks::etcd::state::{
    Caller, Failure, History, Manifest, Membership, PEER_PORT, PeerUrl,
};
use crate::contract::report::Subject;
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// A member that is not admitted listens for up to 10 s before it exits, so its failures begin
/// after its last call.
const JOINERS_LIFE: Duration = Duration::from_secs(12);

struct Mismatch {
    /// For the summary. `None` if it may as well be an ordinary outage.
    headline: Option<String>,
    evidence: String,
    next: String,
}

/// One member's side of things.
struct Comparison<'a> {
    history: &'a History,
    /// Empty on a host with no manifest.
    stated: &'a Membership,
}

/// Adds to the finding about an etcd that does not run. Its own reason, if it has one, comes first.
pub fn explain_start(
    symptom: &mut Symptom,
    manifest: &Manifest,
    peers: &[Lost],
    history: &History,
) {
    let stated = &manifest.membership;
    let member = Comparison { history, stated };
    let has_a_reason = !manifest.absent_addresses.is_empty()
        || !manifest.missing_files.is_empty()
        || !history.port_holders.is_empty();
    let mut mismatches = vec![member.not_in_its_own_list()];
    mismatches.extend(member.of_itself());
    mismatches.extend((history.peers()).map(|(&peer, _)| member.leaves_from_elsewhere(peer)));
    mismatches.extend(peers.iter().map(|it| member.never_reached(it)));
    mismatches.push(member.not_admitted().filter(|_| peers.is_empty()));
    attach(symptom, mismatches, !has_a_reason);
}

/// Adds to a finding about `lost`, as far as those are the peers of this node's member.
pub fn explain_peers(symptom: &mut Symptom, lost: &[Lost], history: &History) {
    let unstated = Membership::default();
    let member = Comparison::of(history, &unstated);
    let peers = Vec::from_iter(lost.iter().filter(|it| it.is_peer()));
    let is_about_quorum = symptom.cause == Cause::EtcdNoQuorum;
    if peers.is_empty() && !is_about_quorum {
        return;
    }
    let mut mismatches = Vec::from(member.of_itself());
    for peer in &peers {
        mismatches.extend([
            member.calls_but_refuses(peer),
            member.turns_us_away(peer),
            member.calls_from_elsewhere(peer),
        ]);
    }
    for peer in &peers {
        mismatches.extend([member.never_calls(peer), member.never_reached(peer)]);
    }
    let is_second = matches!(peers[..], [peer] if quorum::is_absent_second(history, peer));
    if is_second && !is_about_quorum {
        mismatches.push(member.may_be_a_voter());
    }
    // No member can be changed while none has a quorum, so that comes first.
    attach(symptom, mismatches, !(is_second && is_about_quorum));
}

/// A member that reaches the others, and listens where they cannot reach it. It may limp on over
/// its own connections, and then nothing else on this node shows the fault.
pub fn refuses_peers(history: &History, now: Moment) -> Option<Symptom> {
    let unstated = Membership::default();
    let member = Comparison::of(history, &unstated);
    let listener = *member.listeners().first()?;
    let reached = history.peers().filter(|(_, it)| it.open > 0);
    let reached = Vec::from_iter(reached.map(|(address, _)| address));
    let mismatch = member.listens_elsewhere().filter(|_| !reached.is_empty())?;
    let advertised = member.advertised().find(|it| !it.ip().is_loopback());
    Some(Symptom {
        key: Key::Named("peer listener".into()),
        explains: Vec::new(),
        seen: Span::at(now),
        impact: Impact::Degraded,
        cause: Cause::EtcdRefused,
        subject: Subject::Endpoint(advertised.unwrap_or(listener)),
        locus: Locus::Local,
        summary: format!(
            "this node refuses the other members of etcd: {}",
            mismatch.headline?
        ),
        evidence: vec![
            mismatch.evidence,
            format!("it reaches {}, and none connects back", some_of(reached)),
        ],
        next: mismatch.next,
        is_one_way: false,
        next_per_peer: None,
    })
}

/// The first that has a headline gives the advice, ahead of the symptom's own if it `may_lead`.
fn attach(symptom: &mut Symptom, mismatches: Vec<Option<Mismatch>>, may_lead: bool) {
    const MAX_SHOWN: usize = 4;
    let mut mismatches = Vec::from_iter(mismatches.into_iter().flatten());
    mismatches.sort_by_key(|it| it.headline.is_none());
    let Some(Mismatch { headline, next, .. }) = mismatches.first() else {
        return;
    };
    if let Some(headline) = headline {
        symptom.summary = format!("{}; {headline}", symptom.summary);
    }
    symptom.next = match may_lead && headline.is_some() {
        true => format!("{next}; otherwise: {}", symptom.next),
        false => format!("{}; also: {next}", symptom.next),
    };
    let evidence = mismatches.into_iter().map(|it| it.evidence);
    symptom.evidence.extend(evidence.take(MAX_SHOWN));
}

impl<'a> Comparison<'a> {
    fn of(history: &'a History, unstated: &'a Membership) -> Self {
        let manifest = history
            .manifests
            .iter()
            .find(|it| it.ports.contains(&PEER_PORT));
        let stated = manifest.map_or(unstated, |it| &it.membership);
        Self { history, stated }
    }

    fn advertised(&self) -> impl Iterator<Item = SocketAddr> {
        self.stated.advertised.iter().filter_map(PeerUrl::address)
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        let listeners = self.history.listeners.iter().flatten().copied();
        listeners.filter(|it| it.port() == PEER_PORT).collect()
    }

    /// The caller at `host`, if it has been heard from while `peer` fails.
    fn caller(&self, host: IpAddr, peer: &Lost) -> Option<&Caller> {
        let is_recent = |call: Moment| call + JOINERS_LIFE > peer.fault.seen().first;
        let caller = self.history.member.callers.get(&host);
        caller.filter(|it| it.is_connected || it.last_call.is_some_and(is_recent))
    }

    /// The URL that this member would have at `address`.
    fn url_at(&self, address: IpAddr) -> String {
        let is_plain = self.stated.advertised.iter().any(|it| !it.is_tls);
        let scheme = if is_plain { "http" } else { "https" };
        format!("{scheme}://{}", SocketAddr::new(address, PEER_PORT))
    }

    /// Whether there are other members, and none of them is connected to this one.
    fn is_unreached(&self) -> bool {
        let has_peers = self.history.peers().next().is_some() || self.stated.members.len() > 1;
        has_peers
            && !self
                .history
                .member
                .callers
                .values()
                .any(|it| it.is_connected)
    }

    fn of_itself(&self) -> [Option<Mismatch>; 2] {
        [self.listens_elsewhere(), self.advertises_elsewhere()]
    }

    fn listens_elsewhere(&self) -> Option<Mismatch> {
        let mut listeners = self.listeners();
        if listeners.is_empty() {
            listeners.extend(self.stated.listening.iter().filter_map(PeerUrl::address));
        }
        let is_missed = |wanted: &SocketAddr| {
            let covers = |it: &SocketAddr| it.ip().is_unspecified() || it.ip() == wanted.ip();
            !self.stated.absent_addresses.contains(&wanted.ip()) && !listeners.iter().any(covers)
        };
        let missed = self.advertised().find(is_missed);
        let is_loopback_only = listeners.iter().all(|it| it.ip().is_loopback());
        if listeners.is_empty() || !self.is_unreached() || missed.is_none() && !is_loopback_only {
            return None;
        }
        let headline = format!(
            "etcd here listens for peers only on {}",
            some_of(&listeners)
        );
        Some(Mismatch {
            evidence: match missed {
                Some(missed) => format!("{headline}, but advertises {missed}"),
                None => format!("{headline}, which no other host can reach"),
            },
            headline: Some(headline),
            next: format!(
                "put {} in --listen-peer-urls, and see that etcdctl member list has the same for this member",
                missed.map_or("this host's address".into(), |it| self.url_at(it.ip()))
            ),
        })
    }

    fn advertises_elsewhere(&self) -> Option<Mismatch> {
        let is_useless =
            |it: &IpAddr| it.is_loopback() || self.stated.absent_addresses.contains(it);
        let address = self.advertised().next().filter(|_| self.is_unreached())?;
        if !self.advertised().all(|it| is_useless(&it.ip())) {
            return None;
        }
        let why = match address.ip().is_loopback() {
            true => "which no other host can reach",
            false => "which no link of this host has",
        };
        let source = self.history.member.sources.values().next();
        Some(Mismatch {
            headline: Some(format!("etcd here advertises {address}, {why}")),
            evidence: format!(
                "--initial-advertise-peer-urls has {address}, and no member is connected to this one"
            ),
            next: format!(
                "on a working member: etcdctl member update ID --peer-urls={}; put the same in this manifest and its peer certificate",
                source.map_or("NEW_URL".into(), |it| self.url_at(*it))
            ),
        })
    }

    /// Names are left out: etcd resolves them before it compares.
    fn not_in_its_own_list(&self) -> Option<Mismatch> {
        let members = &self.stated.members;
        let listed: Vec<_> = (members.iter().map(|it| it.url.address())).collect::<Option<_>>()?;
        let missing = self
            .advertised()
            .find(|it| !listed.is_empty() && !listed.contains(it))?;
        Some(Mismatch {
            headline: Some(format!("it advertises {missing}, which its --initial-cluster lacks")),
            evidence: format!(
                "--initial-cluster has {}; with an empty data folder, etcd exits unless it finds its own URL there",
                some_of(members)
            ),
            next: "give this member the same URL in --initial-cluster and --initial-advertise-peer-urls".into(),
        })
    }

    fn not_admitted(&self) -> Option<Mismatch> {
        let own = self.stated.advertised.first()?;
        if !self.stated.joins_a_cluster || !self.is_unreached() {
            return None;
        }
        let reached = self.history.peers().filter(|(_, it)| it.has_worked);
        let reached = Vec::from_iter(reached.map(|(address, _)| address));
        let is_called = !self.history.member.callers.is_empty();
        Some(Mismatch {
            headline: (!reached.is_empty() && !is_called).then(|| {
                format!(
                    "it reached {}, but no member has connected to {own}",
                    some_of(reached)
                )
            }),
            evidence: format!(
                "it joins as {own}, with --initial-cluster {}; a new member exits if the cluster's own list differs",
                some_of(&self.stated.members)
            ),
            next: format!(
                "on a working member, etcdctl member list must show just the URLs of --initial-cluster; if this member has another: etcdctl member update ID --peer-urls={own}"
            ),
        })
    }

    /// With TLS, a member turns away a peer whose certificate lacks the address that it comes from.
    fn leaves_from_elsewhere(&self, peer: SocketAddr) -> Option<Mismatch> {
        let source = *self.history.member.sources.get(&peer.ip())?;
        let own = self.advertised().next()?.ip();
        let is_tls = self.stated.advertised.iter().any(|it| it.is_tls);
        (is_tls && self.advertised().all(|it| it.ip() != source)).then(|| Mismatch {
            headline: Some(format!("this member connects from {source}, but advertises {own}")),
            evidence: format!(
                "the route to {} leaves from {source}, and a member rejects a peer whose certificate lacks the address that it comes from",
                peer.ip()
            ),
            next: format!(
                "add {source} to this member's peer certificate, or give the route src {own}: ip route get {}",
                peer.ip()
            ),
        })
    }

    fn turns_us_away(&self, peer: &Lost) -> Option<Mismatch> {
        let source = self.history.member.sources.get(&peer.address.ip());
        let source = source.filter(|_| matches!(peer.fault, EndpointFault::Closing(_)))?;
        self.leaves_from_elsewhere(peer.address).or(Some(Mismatch {
            headline: None,
            evidence: format!(
                "connections leave from {source}; a member rejects a peer whose certificate lacks the address that it sees, which NAT may change"
            ),
            next: format!(
                "on {}, see which address etcd's log rejects, and add it to this member's peer certificate",
                peer.address.ip()
            ),
        }))
    }

    fn calls_but_refuses(&self, peer: &Lost) -> Option<Mismatch> {
        let EndpointFault::Failing(streak) = peer.fault else {
            return None;
        };
        let (address, host) = (peer.address, peer.address.ip());
        let caller = (self.caller(host, peer)).filter(|_| streak.detail == Failure::Reset)?;
        Some(match caller.is_connected {
            true => Mismatch {
                headline: Some("its etcd runs, and listens elsewhere".into()),
                evidence: format!(
                    "{host} is connected to this member, yet nothing listens on {address}"
                ),
                next: format!("on {host}: put {} in --listen-peer-urls", self.url_at(host)),
            },
            false => Mismatch {
                headline: Some("its etcd connects here, and then ends".into()),
                evidence: format!(
                    "{host} came and left; a new member does so if its --initial-cluster differs from the cluster's list, or its certificate is rejected"
                ),
                next: format!(
                    "compare etcdctl member list with --initial-cluster on {host}, and read etcd's log there"
                ),
            },
        })
    }

    fn calls_from_elsewhere(&self, peer: &Lost) -> Option<Mismatch> {
        let address = peer.address;
        let is_calling = |host| self.caller(host, peer).is_some();
        let is_dialled = |host| self.history.peers().any(|(it, _)| it.ip() == host);
        let is_own =
            |host: IpAddr| host.is_loopback() || self.advertised().any(|it| it.ip() == host);
        let callers = self.history.member.callers.keys().copied();
        let strangers =
            Vec::from_iter(callers.filter(|&it| is_calling(it) && !is_dialled(it) && !is_own(it)));
        // A member that works may have a second address, too.
        let unheard = (self.history.peers())
            .filter(|(it, endpoint)| **it != address && endpoint.open > 0 && !is_calling(it.ip()));
        if is_calling(address.ip()) || strangers.len() <= unheard.count() {
            return None;
        }
        let from = some_of(&strangers);
        let certify = format!(
            "add {from} to the peer certificate of the member at {}",
            address.ip()
        );
        let url = match strangers[..] {
            [only] => self.url_at(only),
            _ => "ITS_URL".into(),
        };
        Some(Mismatch {
            headline: Some(format!("a peer connects from {from} instead")),
            evidence: format!(
                "etcd dials {address}, from which no peer connects, and does not dial {from}, from which one does"
            ),
            next: match peer.fault {
                // The address answers, so it is right.
                EndpointFault::Closing(_) => {
                    format!("stop any NAT between the members, or {certify}")
                }
                _ => format!(
                    "if {address} is wrong or old, put {url} in each --initial-cluster, and if etcdctl member list has it too: etcdctl member update ID --peer-urls={url}; if it is right, {certify}"
                ),
            },
        })
    }

    /// A new member answers no peer until it has fetched the cluster's list from one of them.
    fn never_calls(&self, peer: &Lost) -> Option<Mismatch> {
        let (own, host) = (self.stated.advertised.first()?, peer.address.ip());
        let is_up = matches!(
            peer.fault.cause(),
            Cause::EtcdRefused | Cause::EtcdNotAnswering
        );
        let has_answered = self.history.endpoints[&peer.address].last_data.is_some();
        let has_called = self.history.member.callers.contains_key(&host);
        let is_running = self.history.listens_on(PEER_PORT);
        (is_running && is_up && !has_answered && !has_called).then(|| Mismatch {
            headline: None,
            evidence: format!(
                "{host} was not seen to connect to this member, which advertises {own}"
            ),
            next: format!("if {host} is joining, its --initial-cluster must have {own}"),
        })
    }

    fn never_reached(&self, peer: &Lost) -> Option<Mismatch> {
        let (address, members) = (peer.address, &self.stated.members);
        if self.history.endpoints[&address].has_worked {
            return None;
        }
        let has_only_addresses = members.iter().all(|it| it.url.address().is_some());
        let origin = match members.iter().find(|it| it.url.address() == Some(address)) {
            Some(listed) => format!("--initial-cluster lists it as {}", listed.name),
            None if has_only_addresses && !members.is_empty() => format!(
                "--initial-cluster has only {}, so it comes from etcd's stored list, as after etcdctl member add",
                some_of(members)
            ),
            None => return None,
        };
        Some(Mismatch {
            headline: None,
            evidence: format!("{address} was never seen to answer; {origin}"),
            next: format!(
                "see that {address} is what that member has in --initial-advertise-peer-urls and --listen-peer-urls"
            ),
        })
    }

    fn may_be_a_voter(&self) -> Option<Mismatch> {
        let is_unknown =
            self.history.member.leadership.is_none() && self.history.listens_on(PEER_PORT);
        is_unknown.then(|| Mismatch {
            headline: None,
            evidence: "it is the only peer: unless it is a learner, there is no quorum; etcd's metrics would tell, but were not read".into(),
            next: "etcdctl endpoint status shows whether there is a leader".into(),
        })
    }
}
