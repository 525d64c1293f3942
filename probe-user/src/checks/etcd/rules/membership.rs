//! Why a member cannot join. Three things must agree: the members and URLs in the manifest, the
//! addresses that etcd dials, and the addresses from which its peers connect.
//!
//! They may differ in a healthy cluster, behind NAT or after `etcdctl member update`. So a mismatch
//! only explains a fault that is seen, and is not a fault itself.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{EndpointFault, LostEndpoint, quorum};
use crate::base::clock::{Moment, Span};
use crate::base::text::some_of;
use crate::checks::etcd::state::{
    Etcd, Failure, InboundPeer, Manifest, Membership, PEER_PORT, PeerUrl,
};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

/// A member that is not admitted listens for up to 10 s before it exits. So connects to it begin to
/// fail up to this long after it last connected to us.
const REJECTED_MEMBER_LIFETIME: Duration = Duration::from_secs(12);

struct Mismatch {
    /// Added to the summary. `None` if an ordinary outage would look the same.
    headline: Option<String>,
    evidence: String,
    next: String,
}

/// Compares what this node's manifest states with what is observed.
struct Comparison<'a> {
    etcd: &'a Etcd,
    /// Empty on a host with no manifest.
    stated: &'a Membership,
}

/// Adds mismatches to the finding about an etcd that does not run. If the finding already has a
/// reason, such as a missing file, its advice stays first.
pub fn explain_start(
    symptom: &mut Symptom,
    manifest: &Manifest,
    peers: &[LostEndpoint],
    etcd: &Etcd,
) {
    let stated = &manifest.membership;
    let member = Comparison { etcd, stated };
    let has_a_reason = !manifest.absent_addresses.is_empty()
        || !manifest.missing_files.is_empty()
        || !etcd.port_holders.is_empty();
    let mut mismatches = vec![member.not_in_its_own_list()];
    mismatches.extend(member.own_mismatches());
    mismatches.extend((etcd.peers()).map(|(&peer, _)| member.source_differs_from_advertised(peer)));
    mismatches.extend(peers.iter().map(|it| member.never_reached(it)));
    mismatches.push(member.not_admitted().filter(|_| peers.is_empty()));
    attach(symptom, mismatches, !has_a_reason);
}

/// Adds mismatches to a finding about `lost`, for the endpoints that are peers of this member.
pub fn explain_peers(symptom: &mut Symptom, lost: &[LostEndpoint], etcd: &Etcd) {
    let unstated = Membership::default();
    let member = Comparison::of(etcd, &unstated);
    let peers = Vec::from_iter(lost.iter().filter(|it| it.is_peer()));
    let is_about_quorum = symptom.cause == Cause::EtcdNoQuorum;
    if peers.is_empty() && !is_about_quorum {
        return;
    }
    let mut mismatches = Vec::from(member.own_mismatches());
    for peer in &peers {
        mismatches.extend([
            member.connects_but_refuses(peer),
            member.rejects_us(peer),
            member.connects_from_other_address(peer),
        ]);
    }
    for peer in &peers {
        mismatches.extend([member.never_connects(peer), member.never_reached(peer)]);
    }
    let is_second = matches!(peers[..], [peer] if quorum::is_absent_second_member(etcd, peer));
    if is_second && !is_about_quorum {
        mismatches.push(member.may_be_a_voter());
    }
    // Members cannot be changed without a quorum, so the advice to restore it stays first.
    attach(symptom, mismatches, !(is_second && is_about_quorum));
}

/// A member that reaches its peers, but listens where they cannot reach it. It may keep working
/// over its outgoing connections, and then nothing else on this node shows the fault.
pub fn refuses_peers(etcd: &Etcd, now: Moment) -> Option<Symptom> {
    let unstated = Membership::default();
    let member = Comparison::of(etcd, &unstated);
    let listener = *member.listeners().first()?;
    let reached = etcd.peers().filter(|(_, it)| it.open > 0);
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

/// Adds the mismatches to `symptom`. The first with a headline gives the advice, which goes before
/// the symptom's own advice if `may_lead` is true.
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
    fn of(etcd: &'a Etcd, unstated: &'a Membership) -> Self {
        let manifest = etcd
            .manifests
            .iter()
            .find(|it| it.ports.contains(&PEER_PORT));
        let stated = manifest.map_or(unstated, |it| &it.membership);
        Self { etcd, stated }
    }

    fn advertised(&self) -> impl Iterator<Item = SocketAddr> {
        self.stated.advertised.iter().filter_map(PeerUrl::address)
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        let listeners = self.etcd.listeners.iter().flatten().copied();
        listeners.filter(|it| it.port() == PEER_PORT).collect()
    }

    /// The record of connections from `host`, if `host` has connected to us while `peer` fails.
    fn inbound_peer(&self, host: IpAddr, peer: &LostEndpoint) -> Option<&InboundPeer> {
        let is_recent = |at: Moment| at + REJECTED_MEMBER_LIFETIME > peer.fault.seen().first;
        let inbound_peer = self.etcd.member.inbound_peers.get(&host);
        inbound_peer.filter(|it| it.is_connected || it.last_connect.is_some_and(is_recent))
    }

    /// The URL that this member would have at `address`.
    fn url_at(&self, address: IpAddr) -> String {
        let is_plain = self.stated.advertised.iter().any(|it| !it.is_tls);
        let scheme = if is_plain { "http" } else { "https" };
        format!("{scheme}://{}", SocketAddr::new(address, PEER_PORT))
    }

    /// Whether there are other members, and none of them is connected to this member.
    fn is_unreached(&self) -> bool {
        let has_peers = self.etcd.peers().next().is_some() || self.stated.members.len() > 1;
        has_peers
            && !self
                .etcd
                .member
                .inbound_peers
                .values()
                .any(|it| it.is_connected)
    }

    fn own_mismatches(&self) -> [Option<Mismatch>; 2] {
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
        let source = self.etcd.member.sources.values().next();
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

    /// Skipped if the list has host names, since etcd resolves them before it compares.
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
        let reached = self.etcd.peers().filter(|(_, it)| it.has_worked);
        let reached = Vec::from_iter(reached.map(|(address, _)| address));
        let has_inbound_peers = !self.etcd.member.inbound_peers.is_empty();
        Some(Mismatch {
            headline: (!reached.is_empty() && !has_inbound_peers).then(|| {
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

    /// With TLS, a member rejects a peer whose certificate lacks the peer's source address.
    fn source_differs_from_advertised(&self, peer: SocketAddr) -> Option<Mismatch> {
        let source = *self.etcd.member.sources.get(&peer.ip())?;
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

    fn rejects_us(&self, peer: &LostEndpoint) -> Option<Mismatch> {
        let source = self.etcd.member.sources.get(&peer.address.ip());
        let source = source.filter(|_| matches!(peer.fault, EndpointFault::Closing(_)))?;
        self.source_differs_from_advertised(peer.address).or(Some(Mismatch {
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

    fn connects_but_refuses(&self, peer: &LostEndpoint) -> Option<Mismatch> {
        let EndpointFault::Failing(streak) = peer.fault else {
            return None;
        };
        let (address, host) = (peer.address, peer.address.ip());
        let inbound_peer =
            (self.inbound_peer(host, peer)).filter(|_| streak.detail == Failure::Reset)?;
        Some(match inbound_peer.is_connected {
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

    fn connects_from_other_address(&self, peer: &LostEndpoint) -> Option<Mismatch> {
        let address = peer.address;
        let is_connecting = |host| self.inbound_peer(host, peer).is_some();
        let is_dialled = |host| self.etcd.peers().any(|(it, _)| it.ip() == host);
        let is_own =
            |host: IpAddr| host.is_loopback() || self.advertised().any(|it| it.ip() == host);
        let inbound_peers = self.etcd.member.inbound_peers.keys().copied();
        let undialled = Vec::from_iter(
            inbound_peers.filter(|&it| is_connecting(it) && !is_dialled(it) && !is_own(it)),
        );
        // A working member may also connect from a second address.
        let unheard = (self.etcd.peers()).filter(|(it, endpoint)| {
            **it != address && endpoint.open > 0 && !is_connecting(it.ip())
        });
        if is_connecting(address.ip()) || undialled.len() <= unheard.count() {
            return None;
        }
        let from = some_of(&undialled);
        let certify = format!(
            "add {from} to the peer certificate of the member at {}",
            address.ip()
        );
        let url = match undialled[..] {
            [only] => self.url_at(only),
            _ => "ITS_URL".into(),
        };
        Some(Mismatch {
            headline: Some(format!("a peer connects from {from} instead")),
            evidence: format!(
                "etcd dials {address}, from which no peer connects, and does not dial {from}, from which one does"
            ),
            next: match peer.fault {
                // The dialled address accepts connections, so it is correct.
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
    fn never_connects(&self, peer: &LostEndpoint) -> Option<Mismatch> {
        let (own, host) = (self.stated.advertised.first()?, peer.address.ip());
        let is_up = matches!(
            peer.fault.cause(),
            Cause::EtcdRefused | Cause::EtcdNotAnswering
        );
        let has_answered = self.etcd.endpoints[&peer.address].last_data.is_some();
        let has_connected_to_us = self.etcd.member.inbound_peers.contains_key(&host);
        let is_running = self.etcd.listens_on(PEER_PORT);
        (is_running && is_up && !has_answered && !has_connected_to_us).then(|| Mismatch {
            headline: None,
            evidence: format!(
                "{host} was not seen to connect to this member, which advertises {own}"
            ),
            next: format!("if {host} is joining, its --initial-cluster must have {own}"),
        })
    }

    fn never_reached(&self, peer: &LostEndpoint) -> Option<Mismatch> {
        let (address, members) = (peer.address, &self.stated.members);
        if self.etcd.endpoints[&address].has_worked {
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
        let is_unknown = self.etcd.member.leadership.is_none() && self.etcd.listens_on(PEER_PORT);
        is_unknown.then(|| Mismatch {
            headline: None,
            evidence: "it is the only peer: unless it is a learner, there is no quorum; etcd's metrics would tell, but were not read".into(),
            next: "etcdctl endpoint status shows whether there is a leader".into(),
        })
    }
}
