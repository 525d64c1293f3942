//! Sends the probes: a DNS question, or a connect that no server accepts.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netvitals_common::outcomes::PROBE_TIMEOUT;
use socket2::{Domain, Socket, Type};

use super::connects::way_of;
use super::metrics::Metrics;
use super::query::{self, Answer};
use super::witness::{Finder, Witness};
use crate::base::clock::{Moment, Span};
use crate::checks::services::rules::schedule::{self, From, Probe};
use crate::checks::services::state::{
    Attempt, Input, Probing, Protocol, Reply, Sender, Services, Sign, Target, Way,
};
use crate::engine::settings::OutsideTarget;
use crate::engine::tries::PROBE_PATIENCE;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::sys::conntrack::{self, Conntrack, Flow};
use crate::sys::tcp_probe::{self, TcpProbe};
use crate::sys::wakeups::Wakeups;
use crate::witness::wire::NodeId;

/// Every this many seconds the outside target is probed, while it answers.
const OUTSIDE_ROUNDS: u64 = 4;
/// How long a name that no cache holds may take.
const OUTSIDE_PATIENCE: Duration = Duration::from_secs(3);
const NXDOMAIN: u8 = 3;

pub struct Prober {
    wakeups: Wakeups,
    /// `None` if no witness is expected.
    finder: Option<Finder>,
    witness: Option<Witness>,
    conntrack: Conntrack,
    outside: Option<OutsideTarget>,
    /// What the outside target's name last resolved to.
    outside_address: Option<SocketAddr>,
    round: u64,
    sent: Vec<Sent>,
}

struct Sent {
    probe: Probe,
    is_for_outside_name: bool,
    id: u16,
    at: Moment,
    deadline: Moment,
    socket: Socket,
    /// `None` if it could not be sent.
    source: Option<SocketAddr>,
}

impl Prober {
    pub fn start(context: &Context) -> io::Result<Self> {
        let settings = &context.settings;
        let expects_witness = settings.roster || settings.witness_file.is_some();
        Ok(Self {
            wakeups: context.wakeups.clone(),
            finder: expects_witness
                .then(|| Finder::start(NodeId::of(&settings.node_name)))
                .transpose()?,
            witness: None,
            conntrack: Conntrack::default(),
            outside: settings.outside_target.clone(),
            outside_address: None,
            round: 0,
            sent: Vec::new(),
        })
    }

    pub fn witness_addresses(&self) -> &[IpAddr] {
        self.witness.as_ref().map_or(&[], |it| &it.addresses)
    }

    pub fn begin_round(&mut self, services: &mut Feed<Services>, domain: &str, now: Moment) {
        self.follow_witness(services, now);
        let name = format!("kubernetes.default.svc.{domain}");
        for probe in schedule::probes(services, self.round) {
            self.send(probe, &name, false);
        }
        self.probe_outside(services);
        self.round += 1;
    }

    fn follow_witness(&mut self, services: &mut Feed<Services>, now: Moment) {
        if self.witness.take_if(|it| it.has_ended()).is_some() {
            let of_witness = self
                .sent
                .extract_if(.., |it| it.probe.from == From::Witness);
            of_witness.for_each(|it| drop(self.wakeups.forget(&it.socket)));
        }
        let is_needed = services.kubelet != Default::default() || self.outside.is_some();
        if let Some(finder) = self
            .finder
            .as_mut()
            .filter(|_| self.witness.is_none() && is_needed)
        {
            self.witness = finder.search(now);
        }
        let probing = if self.witness.is_some() {
            Probing::FromBoth
        } else {
            Probing::FromTheHost
        };
        if probing != services.probing {
            services.apply(now, Input::Probing(probing));
        }
        let told = self.witness.as_ref().and_then(|it| it.api_service);
        if let Some(address) = told.filter(|_| services.api_service.is_none()) {
            services.apply(now, Input::ApiService(address));
        }
    }

    fn probe_outside(&mut self, services: &Services) {
        let is_due = |is_failing: bool| is_failing || self.round.is_multiple_of(OUTSIDE_ROUNDS);
        let address = match &self.outside {
            None => return,
            Some(OutsideTarget::Address(address)) => Some(*address),
            Some(OutsideTarget::Name(..)) => self.outside_address,
        };
        let fails = |it: &Target| {
            services
                .destinations
                .get(it)
                .is_some_and(|it| it.overall.has_losses())
        };
        let connect = address.map(Target::tcp).filter(|it| is_due(fails(it)));
        let dns = services
            .kubelet
            .dns
            .first()
            .map(|it| Target::dns(*it))
            .filter(|_| is_due(services.outside_name.lost().is_some()));
        if let Some((OutsideTarget::Name(name, _), target)) = self.outside.clone().zip(dns) {
            let from = if self.witness.is_some() {
                From::Witness
            } else {
                From::Host
            };
            self.send(
                Probe {
                    from,
                    target,
                    endpoint: None,
                },
                &name,
                true,
            );
        }
        for (from, target) in [From::Witness, From::Host]
            .into_iter()
            .zip(std::iter::repeat(connect))
        {
            target.into_iter().for_each(|target| {
                _ = self.send(
                    Probe {
                        from,
                        target,
                        endpoint: None,
                    },
                    "",
                    false,
                )
            });
        }
    }

    /// `None` if there is no socket for it.
    fn send(&mut self, probe: Probe, name: &str, is_for_outside_name: bool) -> Option<()> {
        let (to, kind, id) = (destination(probe), kind(probe), fastrand::u16(..));
        let question = match probe.target.protocol {
            Protocol::Udp => Some(query::question(id, name, to.is_ipv6())?),
            Protocol::Tcp => None,
        };
        let socket = match probe.from {
            From::Witness => self.witness.as_mut()?.take(kind)?,
            From::Host => Socket::new(kind.0, kind.1.nonblocking(), None).ok()?,
        };
        let at = Moment::now();
        let transmit = || match question {
            Some(question) => {
                socket.connect(&to.into())?;
                self.wakeups.when_readable(&socket)?;
                socket.send(&question).map(drop)
            }
            None => {
                socket.set_tcp_user_timeout(Some(Duration::from_millis(PROBE_TIMEOUT.into())))?;
                TcpProbe::connect(&socket, to, &self.wakeups)
            }
        };
        let source = transmit()
            .and_then(|()| socket.local_addr())
            .ok()
            .and_then(|it| it.as_socket());
        if let (From::Witness, Some(witness), Some(source)) =
            (probe.from, &mut self.witness, source)
        {
            witness.note_address(source.ip());
        }
        let deadline = at
            + if is_for_outside_name {
                OUTSIDE_PATIENCE
            } else {
                PROBE_PATIENCE
            };
        self.sent.push(Sent {
            probe,
            is_for_outside_name,
            id,
            at,
            deadline,
            socket,
            source,
        });
        Some(())
    }

    /// Reads the replies. Returns when the next probe times out.
    pub fn receive(&mut self, services: &mut Feed<Services>, metrics: &Metrics) -> Option<Moment> {
        for sent in std::mem::take(&mut self.sent) {
            let (heard, now) = (sent.listen(), Moment::now());
            let Some((reply, address)) =
                heard.or((now >= sent.deadline).then_some((Reply::Timeout, None)))
            else {
                self.sent.push(sent);
                continue;
            };
            if sent.is_for_outside_name {
                let is_resolved = matches!(reply, Reply::Resolved | Reply::DnsError(NXDOMAIN));
                services.apply(now, Input::Sign(Sign::OutsideName(is_resolved)));
                if let Some((address, OutsideTarget::Name(_, port))) =
                    address.zip(self.outside.as_ref())
                {
                    self.outside_address = Some(SocketAddr::new(address, *port));
                }
            } else if let Some(attempt) = self.attempt(&sent, reply, now) {
                metrics.probed(services.role(attempt.target), &attempt);
                services.apply(now, Input::Attempt(attempt));
                if let Some(address) =
                    address.filter(|it| services.api_service.is_none_or(|known| known.ip() != *it))
                {
                    let port = services.api_service.map_or(443, |it| it.port());
                    let is_same_family = services
                        .api_service
                        .is_none_or(|it| it.is_ipv6() == address.is_ipv6());
                    is_same_family.then(|| {
                        services.apply(now, Input::ApiService(SocketAddr::new(address, port)))
                    });
                }
            }
            if let (From::Witness, Some(witness)) = (sent.probe.from, &mut self.witness) {
                let _ = self.wakeups.forget(&sent.socket);
                witness.give_back(kind(sent.probe), sent.socket);
            }
        }
        self.sent.iter().map(|it| it.deadline).min()
    }

    /// `None` if the witness has no address of that family, and so proves nothing.
    fn attempt(&mut self, sent: &Sent, reply: Reply, now: Moment) -> Option<Attempt> {
        let Probe {
            from,
            target,
            endpoint,
        } = sent.probe;
        let sender = match from {
            From::Host => Sender::Host,
            From::Witness => Sender::Witness(
                *self
                    .witness_addresses()
                    .iter()
                    .find(|it| it.is_ipv6() == destination(sent.probe).is_ipv6())?,
            ),
        };
        let way = match (endpoint, from, sent.source) {
            (Some(endpoint), ..) => Way::StraightTo(endpoint),
            (_, From::Witness, Some(source)) if conntrack::entries() > 0 => {
                let protocol = if target.protocol == Protocol::Tcp {
                    conntrack::TCP
                } else {
                    conntrack::UDP
                };
                way_of(
                    self.conntrack
                        .look_up(
                            protocol,
                            Flow {
                                source,
                                destination: target.address,
                            },
                        )
                        .ok()
                        .flatten(),
                )
            }
            _ => Way::Unlisted,
        };
        Some(Attempt {
            sender,
            target,
            way,
            reply,
            time: Span {
                first: sent.at,
                last: now.min(sent.deadline),
            },
        })
    }
}

fn destination(probe: Probe) -> SocketAddr {
    probe.endpoint.unwrap_or(probe.target.address)
}

fn kind(probe: Probe) -> (Domain, Type) {
    let kind = if probe.target.protocol == Protocol::Tcp {
        Type::STREAM
    } else {
        Type::DGRAM
    };
    (Domain::for_address(destination(probe)), kind)
}

impl Sent {
    /// The reply, and the address in a DNS answer. `None` while one may still come.
    fn listen(&self) -> Option<(Reply, Option<IpAddr>)> {
        if self.source.is_none() {
            return Some((Reply::NoRoute, None));
        } else if self.probe.target.protocol == Protocol::Tcp {
            return match TcpProbe::answer_on(&self.socket, destination(self.probe).ip())? {
                tcp_probe::Answer::Accepted => Some((Reply::Answered, None)),
                tcp_probe::Answer::Reset => Some((Reply::Refused, None)),
            };
        }
        let mut datagram = [0; 1500];
        match (&self.socket).read(&mut datagram) {
            Ok(length) => {
                query::answer(self.id, &datagram[..length]).map(|Answer { code, address }| {
                    match code {
                        0 => (Reply::Resolved, address),
                        code => (Reply::DnsError(code), None),
                    }
                })
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Some((Reply::Refused, None))
            }
            Err(_) => None,
        }
    }
}
