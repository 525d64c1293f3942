//! What a daemon says of its host, so that other nodes' findings can be matched to it.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::base::text::printable;

/// The field of a report that holds the [`Identity`].
pub(crate) const FIELD: &str = "host";
const MAX_ADDRESSES: usize = 16;

/// The host that a report is from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    /// The addresses under which other nodes know it.
    pub addresses: Vec<IpAddr>,
    /// The networks of those addresses.
    #[schemars(with = "Vec<String>")]
    pub subnets: Vec<IpNet>,
    pub kernel: String,
    /// The version of netvitals.
    pub version: String,
}

/// The health of one node.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct ServedReport {
    #[serde(flatten)]
    pub report: Report,
    /// The node's host. Only a daemon's report has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Identity>,
}

impl Identity {
    /// Sorts the addresses, cuts every field to its limit, and makes the text printable.
    pub(crate) fn bounded(mut self) -> Self {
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
