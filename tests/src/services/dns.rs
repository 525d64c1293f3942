//! A DNS server that has one address for every name, and a client.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, ResourceRecord, TYPE};

use crate::{Host, Repeat, repeat};

const TIMEOUT: Duration = Duration::from_secs(1);

/// It stops, and its port closes, when this is dropped.
pub struct DnsServer {
    behavior: Arc<Mutex<Behavior>>,
    _serving: Repeat,
}

#[derive(Clone, Copy, Default)]
struct Behavior {
    delay: Duration,
    fails: bool,
    keeps_its_port: bool,
}

impl DnsServer {
    /// With an `upstream` it answers only the cluster's names itself.
    pub fn start(host: &Host, address: IpAddr, upstream: Option<IpAddr>) -> Self {
        Self::start_on(host, Ipv6Addr::UNSPECIFIED.into(), address, upstream)
    }

    pub fn start_on(
        host: &Host,
        listen: IpAddr,
        address: IpAddr,
        upstream: Option<IpAddr>,
    ) -> Self {
        let socket = Arc::new(
            host.within(|| UdpSocket::bind((listen, 53)))
                .expect("the port is free"),
        );
        socket
            .set_read_timeout(Some(Duration::from_millis(100)))
            .expect("a valid timeout");
        let (behavior, host) = (Arc::<Mutex<Behavior>>::default(), host.clone());
        let (current, lasting) = (Arc::clone(&behavior), Arc::new(host.udp_socket(0)));
        let serve = move || {
            let mut question = vec![0; 512];
            let (length, client) = socket.recv_from(&mut question).ok()?;
            question.truncate(length);
            let (socket, host, behavior) =
                (Arc::downgrade(&socket), host.clone(), *current.lock().ok()?);
            let lasting = Arc::clone(&lasting);
            Some(thread::spawn(move || {
                thread::sleep(behavior.delay);
                let packet = Packet::parse(&question).ok()?;
                let name = packet.questions.first()?.qname.clone();
                let answer = match upstream.filter(|_| !name.to_string().ends_with("cluster.local"))
                {
                    Some(upstream) if behavior.keeps_its_port => {
                        exchange(&lasting, (upstream, 53).into(), &question)?
                    }
                    Some(upstream) => {
                        exchange(&host.udp_socket(0), (upstream, 53).into(), &question)?
                    }
                    None => {
                        let mut reply = packet.into_reply();
                        let data = match address {
                            IpAddr::V4(it) => RData::A(it.into()),
                            IpAddr::V6(it) => RData::AAAA(it.into()),
                        };
                        match behavior.fails {
                            true => *reply.rcode_mut() = RCODE::ServerFailure,
                            false => {
                                reply
                                    .answers
                                    .push(ResourceRecord::new(name, CLASS::IN, 5, data))
                            }
                        }
                        reply.build_bytes_vec().ok()?
                    }
                };
                socket.upgrade()?.send_to(&answer, client).ok()
            }))
        };
        Self {
            behavior,
            _serving: repeat(Duration::ZERO, serve),
        }
    }

    pub fn delay(&self, delay: Duration) {
        self.behavior
            .lock()
            .expect("no panic holds this lock")
            .delay = delay;
    }

    /// From now on it asks its upstream from one port, as dnsmasq does with a question that is repeated.
    pub fn keep_port(&self) {
        self.behavior
            .lock()
            .expect("no panic holds this lock")
            .keeps_its_port = true;
    }

    /// Whether its own names get SERVFAIL.
    pub fn fail(&self, fails: bool) {
        self.behavior
            .lock()
            .expect("no panic holds this lock")
            .fails = fails;
    }
}

pub fn question(is_outside: bool) -> Vec<u8> {
    let name = if is_outside {
        "mirror.example.test"
    } else {
        "web.shop.svc.cluster.local"
    };
    let mut packet = Packet::new_query(7);
    (packet.questions).push(Question::new(
        Name::new_unchecked(name),
        TYPE::A.into(),
        CLASS::IN.into(),
        false,
    ));
    packet.build_bytes_vec().expect("a valid question")
}

pub fn resolves(host: &Host, server: SocketAddr, is_outside: bool) -> bool {
    let answer = exchange(&host.udp_socket(0), server, &question(is_outside));
    answer.is_some_and(|it| Packet::parse(&it).is_ok_and(|it| !it.answers.is_empty()))
}

fn exchange(socket: &UdpSocket, server: SocketAddr, question: &[u8]) -> Option<Vec<u8>> {
    let mut answer = vec![0; 512];
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    socket
        .connect(server)
        .and_then(|()| socket.send(question))
        .ok()?;
    let length = socket.recv(&mut answer).ok()?;
    answer.truncate(length);
    Some(answer)
}
