//! What the `etcd` check says: for each cause its summary, evidence and next step.

use std::net::SocketAddr;
use std::time::Duration;

use super::{EndpointFault, LostEndpoint};
use crate::base::clock::{Moment, Span};
use crate::base::errno::Errno;
#[cfg(not(target_os = "linux"))]
use crate::base::errno::linux as libc;
use crate::base::text::{plural, roughly, some_of};
use crate::checks::etcd::state::{Etcd, Failure, Manifest, Stall, Streak};
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::{Impact, Key, Symptom};

/// Neighbor resolution gives up after 3 s. A firewall answers at once, though the error may show
/// only with the second SYN.
const NEIGHBOR_TIMEOUT: Duration = Duration::from_secs(2);

struct FindingText {
    locus: Locus,
    summary: String,
    evidence: Vec<String>,
    next: String,
}

pub fn summary(working: usize, lost: usize, etcd: &Etcd) -> String {
    match (working, lost) {
        (0, 0) if etcd.etcd_endpoints().next().is_none() => "nothing here talks to etcd".into(),
        (0, 0) => "no recent connect to etcd has succeeded".into(),
        (0, 1) => "the only known endpoint is failing".into(),
        (_, 0) => format!("{} reached", plural(working, "endpoint")),
        _ => format!("{lost} of {} failing", plural(working + lost, "endpoint")),
    }
}

pub fn not_started(
    manifest: &Manifest,
    others: &[&Manifest],
    refusals: &[LostEndpoint],
    etcd: &Etcd,
    now: Moment,
) -> Symptom {
    let path = manifest.path.display();
    let mut holders = etcd.port_holders.iter();
    let holder = holders.find(|(port, _)| manifest.ports.contains(port));
    let mut evidence = vec![match (holder, manifest.ports.len()) {
        (Some((port, holder)), _) => format!(
            "its port {port} is held by {} (pid {})",
            holder.name, holder.pid
        ),
        (None, 0) => "no process listens for it".into(),
        _ => format!(
            "no process listens on its ports ({})",
            some_of(&manifest.ports)
        ),
    }];
    let absent = &manifest.absent_addresses;
    if !absent.is_empty() {
        evidence.push(format!(
            "it has etcd listen on {}, which no link of this host has",
            some_of(absent)
        ));
    }
    let missing = &manifest.missing_files;
    if !missing.is_empty() {
        evidence.push(format!(
            "it names {}, which this host lacks",
            some_of(missing.iter().map(|it| it.display()))
        ));
    }
    if let Some(target) = &manifest.link {
        let state = if manifest.is_dangling {
            "is missing"
        } else {
            "may have come after the kubelet looked"
        };
        evidence.push(format!(
            "the manifest is a link to {}, which {state}",
            target.display()
        ));
    }
    evidence.extend(
        refusals
            .iter()
            .take(3)
            .map(|lost| format!("{}: {}", lost.address, tally(lost.fault))),
    );
    if !others.is_empty() {
        evidence.push(format!(
            "also not running: {}",
            some_of(others.iter().map(|other| other.path.display()))
        ));
    }
    let next = match (manifest.is_dangling, &manifest.link) {
        _ if !absent.is_empty() => {
            "give the host its old address back; or else change the manifest, the certificates and the member's peer URL"
        }
        _ if holder.is_some() => "stop and disable the program that holds the port",
        _ if !missing.is_empty() => {
            "restore the file from a backup; kubeadm init phase certs can issue a certificate again"
        }
        (true, _) => {
            "mount the volume that holds the link's target, then: systemctl restart kubelet"
        }
        (false, Some(_)) => {
            "crictl ps -a --name etcd; if there is no container: systemctl restart kubelet"
        }
        (false, None) => {
            "crictl ps -a --name etcd, then crictl logs of it; if there is none: journalctl -u kubelet"
        }
    };
    Symptom {
        key: Key::Named("manifest".into()),
        explains: Vec::new(),
        seen: Span::at(now),
        impact: Impact::Degraded,
        cause: Cause::EtcdNotStarted,
        subject: path.to_string().into(),
        locus: Locus::Local,
        summary: match holder {
            Some((port, holder)) => format!(
                "this node should run etcd from {path}, but {} holds port {port}",
                holder.name
            ),
            None => format!("this node should run etcd from {path}, but nothing listens"),
        },
        evidence,
        next: next.into(),
        is_one_way: false,
        next_per_peer: None,
    }
}

/// The finding about `lost`, and about the `others` on the same host that fail in the same way.
pub fn lost(lost: &LostEndpoint, others: &[LostEndpoint], etcd: &Etcd) -> Symptom {
    let address = lost.address;
    let mut words = match lost.fault {
        EndpointFault::Failing(streak) => match streak.detail {
            Failure::NeverSent(errno) => never_sent(address, errno),
            Failure::Unreachable { errno, after } => unreachable(address, errno, after),
            Failure::Reset if lost.host.is_none() => closed_here(address, etcd),
            Failure::Reset => closed(address),
            Failure::Rejected => rejected(address),
            Failure::Unanswered => unanswered(address),
        },
        EndpointFault::Stalled(streak) => stalled(address, streak.detail),
        EndpointFault::Closing(streak) => closing(address, streak.detail, etcd.hold),
    };
    words.evidence.insert(0, tally(lost.fault));
    if !others.is_empty() {
        words.evidence.push(format!(
            "the same goes for {}",
            some_of(others.iter().map(|other| other.address))
        ));
    }
    Symptom {
        key: lost.key(),
        explains: Vec::new(),
        seen: lost.fault.seen(),
        impact: Impact::Degraded,
        cause: lost.fault.cause(),
        subject: Subject::Endpoint(address),
        locus: if lost.host.is_none() {
            Locus::Local
        } else {
            words.locus
        },
        summary: words.summary,
        evidence: words.evidence,
        next: words.next,
        is_one_way: false,
        next_per_peer: None,
    }
}

/// A line of evidence: how many connections had the fault, from which clients, in how long.
fn tally(fault: EndpointFault) -> String {
    fn of<T>(streak: &Streak<T>, noun: &str) -> String {
        let clients = streak
            .clients
            .iter()
            .map(|client| format!("{} (pid {})", client.name, client.pid));
        let by = if streak.clients.is_empty() {
            String::new()
        } else {
            format!(" by {}", some_of(clients))
        };
        plural(streak.count.max(1), noun) + &by
    }
    let time = roughly(fault.seen().length());
    match fault {
        EndpointFault::Failing(streak) if streak.count == 0 => {
            format!("{} still waits after {time}", of(streak, "connect"))
        }
        EndpointFault::Failing(streak) => format!(
            "{} failed in {time}, and none succeeded",
            of(streak, "connect")
        ),
        EndpointFault::Stalled(streak) => {
            format!("{} made no progress for {time}", of(streak, "connection"))
        }
        EndpointFault::Closing(streak) => {
            format!("the server closed {} in {time}", of(streak, "connection"))
        }
    }
}

fn never_sent(address: SocketAddr, errno: Option<Errno>) -> FindingText {
    let Some(errno) = errno else {
        return FindingText {
            locus: Locus::Local,
            summary: format!("connects to etcd at {address} fail before a packet is sent"),
            evidence: vec![
                "a route exists, so local ports have run out, or a rule routes these clients apart"
                    .into(),
            ],
            next: "ss -s; sysctl net.ipv4.ip_local_port_range; ip rule".into(),
        };
    };
    let meaning = match errno.0 {
        libc::EINVAL => "a blackhole route covers it",
        libc::EACCES => "a prohibit route covers it",
        libc::EHOSTUNREACH => "an unreachable route covers it",
        _ => "no usable route covers it",
    };
    FindingText {
        locus: Locus::Local,
        summary: format!("this node has no route to etcd at {address}"),
        evidence: vec![format!("connect() fails at once with {errno}: {meaning}")],
        next: format!("ip route show table all match {}", address.ip()),
    }
}

fn unreachable(address: SocketAddr, errno: Errno, after: Duration) -> FindingText {
    let (host, port) = (address.ip(), address.port());
    let (locus, meaning, next) = match errno.0 {
        libc::ENETUNREACH => (
            Locus::Path,
            "a router has no route to it",
            format!("tracepath -n {host}"),
        ),
        libc::EHOSTUNREACH if after >= NEIGHBOR_TIMEOUT => (
            Locus::Peer,
            "the last hop cannot resolve the address, so the host is down or gone",
            format!(
                "see whether {host} is up; if it was replaced, update the clients and the member list"
            ),
        ),
        _ => (
            Locus::Path,
            "so quick an answer comes from a firewall that rejects, or a router that has given up on the host",
            format!(
                "allow TCP {port} in the firewall of {host}; to see who answers: tcpdump -ni any icmp or icmp6"
            ),
        ),
    };
    FindingText {
        locus,
        summary: format!("the network reports etcd at {address} as unreachable"),
        evidence: vec![format!("{errno} after {}: {meaning}", roughly(after))],
        next,
    }
}

fn closed(address: SocketAddr) -> FindingText {
    FindingText {
        locus: Locus::Peer,
        summary: format!(
            "{} is up, but refuses connections to etcd's port {}",
            address.ip(),
            address.port()
        ),
        evidence: vec![
            "each SYN is answered with a reset (ECONNREFUSED): nothing listens there".into(),
        ],
        next: format!(
            "on {}: ss -ltnp 'sport = :{}', and read etcd's log",
            address.ip(),
            address.port()
        ),
    }
}

fn closed_here(address: SocketAddr, etcd: &Etcd) -> FindingText {
    let port = address.port();
    let listeners = etcd
        .listeners
        .iter()
        .flatten()
        .filter(|listener| listener.port() == port);
    let (why, next) = if etcd.listens_on(port) {
        (
            format!("the port is open on {}", some_of(listeners)),
            "make the clients' address agree with etcd's --listen-client-urls; if it does, look for a reject rule",
        )
    } else {
        (
            format!("nothing listens on port {port}"),
            "see why etcd is down: systemctl status etcd, or crictl ps -a",
        )
    };
    FindingText {
        locus: Locus::Local,
        summary: format!("this node refuses connections to etcd at {address}"),
        evidence: vec![format!("each gets ECONNREFUSED; {why}")],
        next: next.into(),
    }
}

fn rejected(address: SocketAddr) -> FindingText {
    FindingText {
        locus: Locus::Path,
        summary: format!("a firewall refuses connections to etcd at {address}"),
        evidence: vec![
            "ECONNREFUSED comes from ICMP port unreachable; a closed port would send a reset"
                .into(),
        ],
        next: format!(
            "find the reject rule for TCP {}, here or on {}: nft list ruleset",
            address.port(),
            address.ip()
        ),
    }
}

fn unanswered(address: SocketAddr) -> FindingText {
    FindingText {
        locus: Locus::Path,
        summary: format!("etcd at {address} does not answer connects"),
        evidence: vec![
            "SYNs get no reply of any kind: a firewall drops them, or the host is down".into(),
        ],
        next: tcpdump_advice(address),
    }
}

fn stalled(address: SocketAddr, stall: Stall) -> FindingText {
    match stall {
        Stall::Unacknowledged {
            queued,
            tries,
            silence,
        } => FindingText {
            locus: Locus::Path,
            summary: format!("etcd at {address} has gone silent on an open connection"),
            evidence: vec![format!(
                "nothing acknowledged for {}, after {tries} retries; {} waiting",
                roughly(silence),
                plural(queued, "byte")
            )],
            next: tcpdump_advice(address),
        },
        Stall::Unanswered { bytes } => frozen(
            address,
            format!(
                "its host has acknowledged {}, and none came back",
                plural(bytes, "byte")
            ),
        ),
        Stall::Unaccepted { connections } => frozen(
            address,
            format!(
                "its accept queue holds {}, and does not shrink",
                plural(connections, "connection")
            ),
        ),
        Stall::Unread { queued } => FindingText {
            locus: Locus::Peer,
            summary: format!("etcd at {address} has stopped reading from an open connection"),
            evidence: vec![format!(
                "its host answers, but keeps the window shut; {} waiting",
                plural(queued, "byte")
            )],
            next: format!(
                "on {}: see whether etcd is stopped, swapping or stuck on its disk",
                address.ip()
            ),
        },
    }
}

fn frozen(address: SocketAddr, evidence: String) -> FindingText {
    FindingText {
        locus: Locus::Peer,
        summary: format!("the network is fine, but etcd at {address} answers nothing"),
        evidence: vec![evidence],
        next: format!(
            "on {}: see whether etcd is stopped, stuck on its disk, or still waits for a quorum to start",
            address.ip()
        ),
    }
}

fn closing(address: SocketAddr, lasted: Duration, hold: Duration) -> FindingText {
    FindingText {
        locus: Locus::Peer,
        summary: format!("the network is fine, but etcd at {address} closes each connection soon after accepting it"),
        evidence: vec![
            format!("the latest lasted {}, and none to that address lasts {}", roughly(lasted), roughly(hold)),
            "an expired or untrusted client certificate looks like this, as does a proxy with no backend".into(),
        ],
        next: "read etcd's log for rejected connections; openssl x509 -noout -dates -in CLIENT_CERTIFICATE".into(),
    }
}

fn tcpdump_advice(address: SocketAddr) -> String {
    let (host, port) = (address.ip(), address.port());
    format!(
        "see whether {host} is up and TCP {port} is allowed to it; on it: tcpdump -ni any tcp port {port}"
    )
}
