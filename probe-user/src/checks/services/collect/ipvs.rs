//! The virtual servers of IPVS, which kube-proxy's IPVS mode and kube-router write.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{Ipv4Addr, SocketAddr};

use crate::checks::services::state::{Lead, Protocol, Target};

/// Enough for 10,000 Services with 400,000 endpoints.
const MAX_BYTES: u64 = 32 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Ipvs {
    pub has_services: bool,
    real_servers: HashMap<Target, Vec<SocketAddr>>,
}

/// Whether a proxy gives this node every Service's address, on a dummy device.
pub fn holds_service_addresses() -> bool {
    ["kube-ipvs0", "kube-dummy-if"]
        .into_iter()
        .any(|it| nix::net::if_::if_nametoindex(it).is_ok())
}

impl Ipvs {
    /// Keeps only the servers of `targets`.
    pub fn read(targets: impl Iterator<Item = Target>) -> io::Result<Self> {
        match File::open("/proc/self/net/ip_vs") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            file => Self::parse(
                BufReader::new(file?.take(MAX_BYTES)),
                &Vec::from_iter(targets),
            ),
        }
    }

    fn parse(table: impl BufRead, targets: &[Target]) -> io::Result<Self> {
        let (mut ipvs, mut current) = (Self::default(), None);
        for line in table.lines() {
            let line = line?;
            match Vec::from_iter(line.split_whitespace())[..] {
                [protocol @ ("TCP" | "UDP" | "SCTP" | "FWM"), address, ..] => {
                    let protocol = [("TCP", Protocol::Tcp), ("UDP", Protocol::Udp)]
                        .into_iter()
                        .find(|it| it.0 == protocol);
                    let target = protocol
                        .zip(socket_address(address))
                        .map(|((_, protocol), address)| Target { protocol, address });
                    (ipvs.has_services, current) = (true, target.filter(|it| targets.contains(it)));
                    ipvs.real_servers.extend(current.map(|it| (it, Vec::new())));
                }
                // A server of weight 0 gets no new connections.
                ["->", address, _, weight, ..] if weight != "0" => {
                    if let Some(servers) = current.and_then(|it| ipvs.real_servers.get_mut(&it)) {
                        servers.extend(socket_address(address));
                    }
                }
                _ => {}
            }
        }
        Ok(ipvs)
    }

    pub fn lead(&self, target: Target) -> Option<Lead> {
        let mut servers = self.real_servers.get(&target)?.clone();
        servers.sort_unstable();
        Some(if servers.is_empty() {
            Lead::NoEndpoints
        } else {
            Lead::Endpoints(servers)
        })
    }
}

/// `0A600001:01BB`, or `[fd00:0000:…]:01BB`.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.rsplit_once(':')?;
    let address = match address.strip_prefix('[') {
        Some(ipv6) => ipv6.strip_suffix(']')?.parse().ok()?,
        None => Ipv4Addr::from_bits(u32::from_str_radix(address, 16).ok()?).into(),
    };
    Some(SocketAddr::new(
        address,
        u16::from_str_radix(port, 16).ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_leads_to_its_servers_that_have_a_weight() {
        let table = "IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
UDP  0A60000A:0035 rr
  -> 0AF40102:0035      Masq    1      0          0
  -> 0AF40103:0035      Masq    0      0          4
TCP  0A60000A:0035 rr
  -> 0AF40109:0035      Masq    1      0          0
TCP  [fd00:0096:0000:0000:0000:0000:0000:0001]:01BB rr
";
        let (dns, api) = (
            Target::dns([10, 96, 0, 10].into()),
            Target::tcp("[fd00:96::1]:443".parse().unwrap()),
        );
        let ipvs = Ipvs::parse(table.as_bytes(), &[dns, api]).unwrap();
        assert_eq!(
            ipvs.lead(dns),
            Some(Lead::Endpoints(vec![([10, 244, 1, 2], 53).into()]))
        );
        assert_eq!(ipvs.lead(api), Some(Lead::NoEndpoints));
        assert_eq!(ipvs.lead(Target::tcp(dns.address)), None);
    }
}
