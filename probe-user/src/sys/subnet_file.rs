//! flannel's subnet file, which flanneld writes once it holds a lease and the plugin reads at each ADD.

use std::fmt;
use std::path::Path;

use ipnet::IpNet;

use super::root::{FileError, HostRoot};

pub const DEFAULT_PATH: &str = crate::base::plugins::FLANNEL_SUBNET_FILE;

/// The plugin's line reader gives up at this length, and a real file has some 200 bytes.
const MAX_SIZE: u64 = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetFile {
    /// The pod ranges of the whole cluster, of both families.
    pub networks: Vec<IpNet>,
    /// This node's leases as written: the address is the pods' gateway.
    pub subnets: Vec<IpNet>,
    pub mtu: u32,
    pub masquerades: bool,
    /// A line whose value is quoted or padded, which a shell accepts and the plugin does not.
    pub quoted_line: Option<usize>,
}

/// Why the file cannot be used. Displays as the rest of a sentence that starts with the path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SubnetFileError {
    File(FileError),
    BadValue { line: usize, key: String },
    Lacks(Vec<&'static str>),
}

impl SubnetFile {
    pub fn read(root: &HostRoot, path: impl AsRef<Path>) -> Result<Self, SubnetFileError> {
        Self::parse(&root.read(path, MAX_SIZE).map_err(SubnetFileError::File)?)
    }

    /// Parses as flannel's plugin does: unknown lines are skipped, the last value wins, and four keys are needed.
    pub fn parse(bytes: &[u8]) -> Result<Self, SubnetFileError> {
        let [mut network4, mut network6, mut subnet4, mut subnet6] = [const { Vec::new() }; 4];
        let (mut mtu, mut masquerades, mut quoted_line) = (None, None, None);
        for (index, line) in String::from_utf8_lossy(bytes).lines().enumerate() {
            // A known key without `=` is an error, because the plugin crashes on it.
            let (key, written) = line.split_once('=').unwrap_or((line, ""));
            let value = written.trim().trim_matches(['"', '\'']);
            let bad = || SubnetFileError::BadValue {
                line: index + 1,
                key: key.into(),
            };
            match key {
                "FLANNEL_NETWORK" => network4 = ranges(value).ok_or_else(bad)?,
                "FLANNEL_IPV6_NETWORK" => network6 = ranges(value).ok_or_else(bad)?,
                "FLANNEL_SUBNET" => subnet4 = vec![value.parse().map_err(|_| bad())?],
                "FLANNEL_IPV6_SUBNET" => subnet6 = vec![value.parse().map_err(|_| bad())?],
                "FLANNEL_MTU" if value.starts_with('+') => return Err(bad()),
                "FLANNEL_IPMASQ" if key == line => return Err(bad()),
                "FLANNEL_MTU" => mtu = Some(value.parse().map_err(|_| bad())?),
                "FLANNEL_IPMASQ" => {
                    masquerades = Some(value == "true");
                    continue;
                }
                _ => continue,
            }
            if value != written {
                quoted_line.get_or_insert(index + 1);
            }
        }
        let (networks, subnets) = ([network4, network6].concat(), [subnet4, subnet6].concat());
        let lacking: Vec<_> = [
            ("FLANNEL_NETWORK", networks.is_empty()),
            ("FLANNEL_SUBNET", subnets.is_empty()),
            ("FLANNEL_MTU", mtu.is_none()),
            ("FLANNEL_IPMASQ", masquerades.is_none()),
        ]
        .into_iter()
        .filter_map(|(key, lacks)| lacks.then_some(key))
        .collect();
        match mtu {
            Some(mtu) if lacking.is_empty() => Ok(Self {
                networks,
                subnets,
                mtu,
                masquerades: masquerades == Some(true),
                quoted_line,
            }),
            _ => Err(SubnetFileError::Lacks(lacking)),
        }
    }
}

fn ranges(list: &str) -> Option<Vec<IpNet>> {
    list.split(',').map(|range| range.parse().ok()).collect()
}

impl fmt::Display for SubnetFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(error) => error.fmt(f),
            Self::BadValue { line, key } => write!(f, "has an invalid {key} on line {line}"),
            Self::Lacks(keys) => write!(f, "lacks {}", keys.join(", ")),
        }
    }
}

impl std::error::Error for SubnetFileError {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.7.1/24\n\
                        FLANNEL_MTU=8951\nFLANNEL_IPMASQ=true\n";

    fn fault(text: &str) -> String {
        SubnetFile::parse(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn both_families_and_several_networks_are_read() {
        let text = format!(
            "{FILE}FLANNEL_IPV6_NETWORK=fd00::/56,fd01::/56\nFLANNEL_IPV6_SUBNET=\"fd00::1/64\""
        );
        let file = SubnetFile::parse(text.as_bytes()).unwrap();
        let networks = ranges("10.42.0.0/16,fd00::/56,fd01::/56").unwrap();
        assert_eq!(file.networks, networks);
        assert_eq!(file.subnets, ranges("10.42.7.1/24,fd00::1/64").unwrap());
        assert_eq!((file.mtu, file.quoted_line), (8951, Some(6)));
    }

    #[test]
    fn a_fault_names_the_key() {
        let without_prefix = FILE.replace("7.1/24", "7.1");
        let wanted = "has an invalid FLANNEL_SUBNET on line 2";
        assert_eq!(fault(&without_prefix), wanted);
        assert_eq!(
            fault(&FILE.replace("FLANNEL_MTU", "#")),
            "lacks FLANNEL_MTU"
        );
        for damaged in [
            FILE.replace("=8951", "=+8951"),
            format!("{FILE}FLANNEL_MTU"),
        ] {
            assert!(fault(&damaged).starts_with("has an invalid FLANNEL_MTU"));
        }
        assert!(fault("").starts_with("lacks FLANNEL_NETWORK, FLANNEL_SUBNET"));
    }

    proptest! {
        #[test]
        fn order_comments_and_line_ends_change_nothing(
            lines in Just(FILE.lines().collect::<Vec<_>>()).prop_shuffle(),
            between in "\r?\n((#[^\n]*)?\r?\n){0,3}",
        ) {
            let shuffled = SubnetFile::parse(lines.join(&between).as_bytes());
            prop_assert_eq!(shuffled, SubnetFile::parse(FILE.as_bytes()));
        }

        #[test]
        fn a_damaged_file_is_refused_or_complete(at in 0..FILE.len(), noise: Vec<u8>) {
            let (head, tail) = FILE.as_bytes().split_at(at);
            if let Ok(file) = SubnetFile::parse(&[head, &noise, tail].concat()) {
                prop_assert!(!file.networks.is_empty() && !file.subnets.is_empty());
            }
        }
    }
}
