//! Rules of nf_tables, and whole tables of iptables-legacy.

use crate::sys::ruleset;

pub fn run(bytes: &[u8]) {
    ruleset::parse_as_anything(bytes);
}
