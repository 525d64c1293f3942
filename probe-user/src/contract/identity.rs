//! What a daemon says of its host, so that other nodes' findings can be matched to it.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::base::text::printable;

/// The field of a report that holds the [`Identity`].
pub const FIELD: &str = "host";
const MAX_ADDRESSES: usize = 16;

/// The host that a report is from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    /// Those under which other nodes know it.
    pub addresses: Vec<IpAddr>,
    /// The networks that those lie in.
    #[schemars(with = "Vec<String>")]
    pub subnets: Vec<IpNet>,
    pub kernel: String,
    /// Of netvitals.
    pub version: String,
}

/// The health of one node.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct ServedReport {
    #[serde(flatten)]
    pub report: Report,
    /// Only in a daemon's report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Identity>,
}

impl Identity {
    /// From the series that the alert rules join on. Every release has them.
    pub fn from_metrics(page: &str) -> Self {
        let values = |metric: &'static str, label: &str| {
            let start = format!("{label}=\"");
            page.lines().filter_map(move |line| {
                let labels = line.strip_prefix(metric)?.strip_prefix('{')?;
                let mut labels = labels.split(',');
                labels.find_map(|it| it.strip_prefix(&start)?.split('"').next())
            })
        };
        let build = |label| values("netvitals_build_info", label).collect();
        let addresses = values("netvitals_node_address_info", "address");
        let identity = Self {
            addresses: addresses.filter_map(|it| it.parse().ok()).collect(),
            subnets: Vec::new(),
            kernel: build("kernel"),
            version: build("version"),
        };
        identity.bounded()
    }

    /// Sorted, cut to size and printable.
    pub fn bounded(mut self) -> Self {
        self.addresses.sort_unstable();
        self.addresses.truncate(MAX_ADDRESSES);
        self.subnets.truncate(MAX_ADDRESSES);
        Self {
            kernel: printable(&self.kernel, 100),
            version: printable(&self.version, 100),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_metrics_gives_addresses_and_versions() {
        let identity = Identity::from_metrics(
            "# TYPE netvitals_build_info gauge\n\
             netvitals_build_info{version=\"0.1.0\",kernel=\"6.1.0\"} 1\n\
             netvitals_node_address_info{node=\"a\",address=\"fd00::1\"} 1\n\
             netvitals_node_address_info{node=\"a\",address=\"10.0.0.1\"} 1\n",
        );
        let addresses = ["10.0.0.1", "fd00::1"].map(|it| it.parse::<IpAddr>().unwrap());
        assert_eq!(identity.addresses, addresses);
        assert_eq!([identity.version, identity.kernel], ["0.1.0", "6.1.0"]);
    }
}
