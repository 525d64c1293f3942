//! What the user wants to reach, and with what.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::base::object_name::ObjectName;

const FORMS: &str =
    "write it as ADDRESS:PORT, [IPV6]:PORT, NAME:PORT or NAMESPACE/POD:PORT, such as db:5432";
/// IPv6, TCP with timestamps, and one byte.
const SMALLEST_SIZE: u16 = 73;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Address(IpAddr),
    /// For the pod's resolver.
    Name(String),
    Pod(ObjectName),
}

/// The length of a packet, with its IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The largest that the pod would send.
    Full,
    Bytes(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(_) => Self::Ipv6,
        }
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lacks_port = || format!("it has no port; {FORMS}");
        if text.contains("://") {
            return Err(format!("it is a URL; {FORMS}"));
        } else if text.parse::<IpAddr>().is_ok() || text.ends_with(']') {
            return Err(lacks_port());
        }
        let (host, port) = text.rsplit_once(':').ok_or_else(lacks_port)?;
        let port = port.parse().ok().filter(|port| *port != 0);
        let port = port.ok_or("a port is a number from 1 to 65535")?;
        let host = match text.parse::<SocketAddr>() {
            Ok(address) => Host::Address(one_host(address.ip().to_canonical())?),
            Err(_) if host.contains('/') => Host::Pod(host.parse()?),
            Err(_) if is_dns_name(host) => Host::Name(host.to_ascii_lowercase()),
            Err(_) => return Err(format!("that is neither an address nor a name; {FORMS}")),
        };
        Ok(Self { host, port })
    }
}

fn one_host(address: IpAddr) -> Result<IpAddr, &'static str> {
    match address {
        IpAddr::V6(it) if it.is_unicast_link_local() => {
            Err("a link-local IPv6 address is not routed; give another of that host's")
        }
        IpAddr::V4(it) if it.is_broadcast() => Err("give the address of one host"),
        _ if address.is_unspecified() || address.is_multicast() => {
            Err("give the address of one host")
        }
        _ => Ok(address),
    }
}

/// Text with only digits and dots is a mistyped address.
pub(super) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && (label.chars()).all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
    };
    let name = text.strip_suffix('.').unwrap_or(text);
    name.len() <= 253
        && name.split('.').all(is_label)
        && name.contains(|it: char| it.is_ascii_alphabetic())
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Address(address) => SocketAddr::new(*address, self.port).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
            Host::Pod(pod) => write!(f, "{pod}:{}", self.port),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            _ if text == "full" => Ok(Self::Full),
            Ok(bytes @ SMALLEST_SIZE..) => Ok(Self::Bytes(bytes)),
            _ => Err(format!(
                "a size is `full`, or a number of bytes from {SMALLEST_SIZE} to 65535"
            )),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("full"),
            Self::Bytes(bytes) => bytes.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_reads_back_as_it_was_written() {
        for text in [
            "10.0.0.1:80",
            "[fd00::1]:53",
            "db:5432",
            "db.shop.:1",
            "shop/db-0:80",
        ] {
            assert_eq!(text.parse::<Destination>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_destination_is_told_what_it_lacks() {
        for (text, complaint) in [
            ("db", "no port"),
            ("fd00::1:80", "no port"),
            ("[fd00::1]", "no port"),
            ("db:0", "1 to 65535"),
            ("db:http", "1 to 65535"),
            ("http://db:80", "URL"),
            ("10.0.0.256:80", "neither"),
            ("a..b:80", "neither"),
            (":80", "neither"),
            ("shop/:80", "NAMESPACE/NAME"),
            ("224.0.0.1:80", "one host"),
            ("[fe80::1]:80", "link-local"),
        ] {
            let error = text.parse::<Destination>().unwrap_err();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
