//! Looks a name up as the pod would: in its hosts file, and then with its servers and its search list.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use super::node::Client;
use super::sending::Sender;
use crate::base::text::{roughly, some_of};
use crate::sys::root::{FileError, HostRoot};
use crate::why::destination::Family;
use crate::why::journey::{Attempt, Reply};
use crate::why::resolver::{Resolver, in_hosts_file};

const PORT: u16 = 53;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub enum Resolution {
    /// With how it was found.
    Found(IpAddr, String),
    /// The servers answered, and gave no address.
    Denied { summary: String, next: String },
    /// No server answered. This is the query to the first.
    Lost(Attempt),
}

enum Answer {
    Address(IpAddr),
    NoSuchName,
    /// The name has no address of that family.
    NoAddress,
    Failure(IpAddr, RCODE),
    Lost(Attempt),
}

pub fn resolve(
    name: &str,
    client: &Client,
    family: Option<Family>,
    sender: &mut Sender<'_>,
) -> Result<Resolution> {
    let (pod, families) = (client.pod.label(), client.families(family));
    let root = HostRoot::of_process(client.pod.pid)
        .with_context(|| format!("cannot read the files of {pod}"))?;
    let read = |path| match root.read(path, MAX_FILE_BYTES) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(FileError::Missing) => Ok(String::new()),
        Err(error) => bail!("cannot look up {name}: {path} of {pod} {error}"),
    };
    let hosts = read("/etc/hosts")?;
    let listed =
        |family: &Family| in_hosts_file(&hosts, name).find(|it| Family::of(*it) == *family);
    if let Some(address) = families.iter().find_map(listed) {
        return Ok(Resolution::Found(address, "by the pod's /etc/hosts".into()));
    }

    let resolver = Resolver::parse(&read("/etc/resolv.conf")?);
    let candidates = resolver.candidates(name);
    let (began, mut servers, mut failure) = (Instant::now(), resolver.servers, None);
    for candidate in &candidates {
        for &family in &families {
            match ask_any(&mut servers, candidate, family, sender)? {
                Answer::Address(address) => {
                    let from = if sender.is_in_pod() {
                        ""
                    } else {
                        " from the host"
                    };
                    let full_name = (candidate != name).then(|| format!(", as {candidate}"));
                    let (took, full_name) =
                        (roughly(began.elapsed()), full_name.unwrap_or_default());
                    return Ok(Resolution::Found(
                        address,
                        format!("by DNS{from} in {took}{full_name}"),
                    ));
                }
                Answer::NoSuchName => break,
                Answer::NoAddress => {}
                Answer::Failure(server, code) => {
                    _ = failure.get_or_insert((server, code, candidate))
                }
                Answer::Lost(attempt) => return Ok(Resolution::Lost(attempt)),
            }
        }
    }
    Ok(match failure {
        Some((server, code, candidate)) => Resolution::Denied {
            summary: format!("DNS server {server} answers {} for {candidate}", code_name(code)),
            next: "the network works; look at that server's log, and at its upstream servers".into(),
        },
        None => Resolution::Denied {
            summary: format!("DNS has no address for {name}, asked as {}", some_of(&candidates)),
            next: "check the name; a Service of another namespace is NAME.NAMESPACE: kubectl get services -A".into(),
        },
    })
}

/// Asks each server in turn until one knows. A silent server is not asked again.
fn ask_any(
    servers: &mut Vec<IpAddr>,
    name: &str,
    family: Family,
    sender: &mut Sender<'_>,
) -> Result<Answer> {
    let (mut failure, mut lost) = (None, None);
    for server in servers.clone() {
        match ask(server, name, family, sender)? {
            answer @ Answer::Failure(..) => _ = failure.get_or_insert(answer),
            answer @ Answer::Lost(_) => {
                servers.retain(|it| *it != server);
                lost.get_or_insert(answer);
            }
            answer => return Ok(answer),
        }
    }
    failure.or(lost).context("the pod has no DNS server")
}

fn ask(server: IpAddr, name: &str, family: Family, sender: &mut Sender<'_>) -> Result<Answer> {
    let kind = match family {
        Family::Ipv4 => TYPE::A,
        Family::Ipv6 => TYPE::AAAA,
    };
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let question = Question::new(
        Name::new_unchecked(name),
        kind.into(),
        CLASS::IN.into(),
        false,
    );
    query.questions.push(question);
    let fits = |bytes: &[u8]| {
        Packet::parse(bytes)
            .is_ok_and(|it| it.id() == query.id() && it.has_flags(PacketFlag::RESPONSE))
    };
    let (attempt, bytes) = sender.ask(
        SocketAddr::new(server, PORT),
        &query.build_bytes_vec()?,
        fits,
    )?;
    if attempt.reply != Some(Reply::Answered) {
        return Ok(Answer::Lost(attempt));
    }
    let reply = Packet::parse(&bytes)?;
    let address = reply
        .answers
        .iter()
        .find_map(|it| match (&it.rdata, family) {
            (RData::A(it), Family::Ipv4) => Some(IpAddr::from(Ipv4Addr::from(it.address))),
            (RData::AAAA(it), Family::Ipv6) => Some(Ipv6Addr::from(it.address).to_canonical()),
            _ => None,
        });
    Ok(match (reply.rcode(), address) {
        (RCODE::NoError, Some(address)) => Answer::Address(address),
        (RCODE::NoError, None) if reply.has_flags(PacketFlag::TRUNCATION) => {
            bail!("{server} has too long an answer for {name} to send it by UDP; give an address")
        }
        (RCODE::NoError, None) => Answer::NoAddress,
        (RCODE::NameError, _) => Answer::NoSuchName,
        (code, _) => Answer::Failure(server, code),
    })
}

fn code_name(code: RCODE) -> String {
    match code {
        RCODE::ServerFailure => "SERVFAIL".into(),
        RCODE::Refused => "REFUSED".into(),
        other => format!("{other:?}"),
    }
}
