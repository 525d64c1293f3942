//! Names the kernel function that holds an address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use crate::base::text::printable;

/// A distribution's kernel with many modules lists about 15 MB.
const MAX_BYTES: u64 = 64 << 20;

/// The function of each address. Empty if the kernel hides its addresses, as it may without `CAP_SYSLOG`.
pub fn functions_at(addresses: &[u64]) -> BTreeMap<u64, String> {
    match File::open("/proc/kallsyms") {
        Ok(file) if !addresses.is_empty() => {
            search(BufReader::new(file.take(MAX_BYTES)), addresses)
        }
        _ => BTreeMap::new(),
    }
}

/// Modules are listed in no order, so every line is read.
fn search(symbols: impl BufRead, addresses: &[u64]) -> BTreeMap<u64, String> {
    let mut nearest = BTreeMap::<u64, (u64, String)>::new();
    for line in symbols.lines().map_while(Result::ok) {
        let mut words = line.split_ascii_whitespace();
        let start = words.next().and_then(|it| u64::from_str_radix(it, 16).ok());
        let (Some(start @ 1..), Some("t" | "T"), Some(name)) = (start, words.next(), words.next())
        else {
            continue;
        };
        for &address in addresses.iter().filter(|it| start <= **it) {
            let best = nearest.entry(address).or_default();
            if start > best.0 {
                best.0 = start;
                // The compiler adds suffixes such as `.constprop.0`.
                name.split('.')
                    .next()
                    .unwrap_or(name)
                    .clone_into(&mut best.1);
            }
        }
    }
    let named = nearest.into_iter();
    named
        .map(|(address, (_, name))| (address, printable(name, 128)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_function_below_is_found_in_any_order() {
        let symbols = "300 t vxlan_xmit\t[vxlan]\n100 T ip_rcv\n200 t ip_error.cold\n210 d data\n";
        let found = search(symbols.as_bytes(), &[0x50, 0x220, 0x301]);
        let expected = [(0x220, "ip_error".into()), (0x301, "vxlan_xmit".into())];
        assert_eq!(found, expected.into());
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(search(&b"0000 T ip_rcv\n"[..], &[0x220]).is_empty());
    }
}
