//! The kernel's own counts of the packets that it has dropped in this network namespace.

use std::fs::File;
use std::io::{self, Read};

use netlink_bindings::rt_neigh;

use crate::sys::netlink::Replies;

const MAX_FILE: u64 = 64 * 1024;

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
    let request = rt_neigh::Request::new().op_getneightbl_dump(&Default::default());
    let (mut replies, mut sum) = (Replies::to(&request)?, 0_u64);
    while let Some((_, table)) = replies.read()? {
        let count = table.get_stats().map(|it| it.table_fulls);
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
