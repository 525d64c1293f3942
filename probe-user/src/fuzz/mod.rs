//! What each target of `cargo xtask fuzz` does with its input. It lies here so that the parsers can
//! stay private. Only the feature `fuzz` builds it, and nothing else may import it.

pub mod btf;
pub mod cni_files;
pub mod cni_output;
pub mod cni_records;
pub mod drop_records;
pub mod fleet_files;
pub mod netlink_messages;
pub mod probe_replies;
pub mod recording;
pub mod roster;
pub mod ruleset;
pub mod runtime_settings;
pub mod witness;
