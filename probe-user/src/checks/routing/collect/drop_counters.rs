//! The kernel's own counts of the packets that it has dropped in this network namespace.

use std::fs::File;
use std::io::{self, Read};

use netlink_packet_core::NLM_F_DUMP;

use crate::sys::netlink::{Replies, request, split};

const MAX_FILE: u64 = 64 * 1024;
/// From `linux/neighbour.h`: the attribute that holds a `struct ndt_stats`, and the offset of
/// `ndts_table_fulls` in the struct.
const NDTA_STATS: u16 = 7;
const TABLE_FULLS_AT: usize = 80;

pub fn reverse_path_drops() -> io::Result<u64> {
    Ok(in_columns(&read("netstat")?, "TcpExt:", "IPReversePathFilter").unwrap_or(0))
}

pub fn udp_checksum_errors() -> io::Result<u64> {
    let ipv4 = in_columns(&read("snmp")?, "Udp:", "InCsumErrors");
    // A host without IPv6 has no such file.
    let rows = read("snmp6").unwrap_or_default();
    let ipv6 =
        (rows.lines()).find_map(|it| it.strip_prefix("Udp6InCsumErrors")?.trim().parse().ok());
    Ok(ipv4.unwrap_or(0).saturating_add(ipv6.unwrap_or(0)))
}

/// How often a full table has refused a neighbor. All namespaces share the tables.
pub fn neighbor_table_overflows() -> io::Result<u64> {
    let question = request(libc::RTM_GETNEIGHTBL, NLM_F_DUMP, &[0; 4]);
    let (mut replies, mut sum) = (Replies::to(None, &question)?, 0_u64);
    while let Some(reply) = replies.read()? {
        let count = split::<4>(reply.payload()).and_then(|(_, attributes)| {
            let bytes = attributes.get(NDTA_STATS)?.get(TABLE_FULLS_AT..)?;
            Some(u64::from_ne_bytes(*bytes.first_chunk()?))
        });
        sum = sum.saturating_add(count.unwrap_or(0));
    }
    Ok(sum)
}

fn read(name: &str) -> io::Result<String> {
    let mut text = String::new();
    File::open(format!("/proc/self/net/{name}"))?
        .take(MAX_FILE)
        .read_to_string(&mut text)?;
    Ok(text)
}

/// Each group has a line of names, and then a line of values.
fn in_columns(text: &str, group: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().filter(|line| line.starts_with(group));
    let (names, values) = (lines.next()?.split(' '), lines.next()?.split(' '));
    let (_, value) = names.zip(values).find(|(it, _)| *it == name)?;
    value.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_found_in_its_own_group() {
        let text = "Tcp: InCsumErrors\nTcp: 9\nUdp: NoPorts InCsumErrors\nUdp: 4 7\nUdpLite: InCsumErrors\nUdpLite: 1\n";
        assert_eq!(in_columns(text, "Udp:", "InCsumErrors"), Some(7));
        assert_eq!(in_columns(text, "Udp:", "MemErrors"), None);
    }
}
