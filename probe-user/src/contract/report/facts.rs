//! What the text of a report says, as fields. Programs read these, since the text may change.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::{plural, some_of};

/// How many waiting pods a report names.
const NAMED_PODS: usize = 3;

/// What a finding's text says, for programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    /// The subject's address, if the subject is a host or an endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The subject's port, if the subject is an endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The subject, if it is a range of addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub range: Option<IpNet>,
    /// Whether the peer's packets still arrive, so that only those sent to it are lost.
    // It is always written, because its absence marks a finding of an earlier release.
    #[schemars(skip_serializing_if = "std::ops::Not::not")]
    pub is_one_way: bool,
    /// If the finding stands for all peers of a device: the advice for one of them. `next` first
    /// advises a look at this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_per_peer: Option<String>,
}

/// The pods that cannot start, because their network is not set up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingPods {
    pub count: usize,
    /// The first few of them, as `namespace/name`.
    pub examples: Vec<String>,
}

/// The thing that a finding says to fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    Host(IpAddr),
    Endpoint(SocketAddr),
    Range(IpNet),
    /// Anything else, such as a device, a sysctl, a plugin or a file.
    Named(Box<str>),
}

impl Facts {
    pub(crate) fn about(subject: &Subject) -> Self {
        let (address, port, range) = match *subject {
            Subject::Host(address) => (Some(address), None, None),
            Subject::Endpoint(endpoint) => (Some(endpoint.ip()), Some(endpoint.port()), None),
            Subject::Range(range) => (None, None, Some(range)),
            Subject::Named(_) => (None, None, None),
        };
        Self {
            address,
            port,
            range,
            ..Self::default()
        }
    }
}

impl WaitingPods {
    /// `None` if no pod waits.
    pub(crate) fn of(pods: impl IntoIterator<Item = impl Display>) -> Option<Self> {
        let mut pods = pods.into_iter();
        let examples = Vec::from_iter(pods.by_ref().take(NAMED_PODS).map(|it| it.to_string()));
        let count = examples.len() + pods.count();
        (count > 0).then_some(Self { count, examples })
    }
}

impl Display for WaitingPods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pods, named) = (plural(self.count, "pod"), some_of(&self.examples));
        match self.count.saturating_sub(self.examples.len()) {
            0 => write!(f, "{pods} waiting for a network ({named})"),
            more => write!(f, "{pods} waiting for a network ({named} and {more} more)"),
        }
    }
}

impl Subject {
    /// The address of a host or an endpoint. An IPv4-mapped address is given as IPv4.
    pub(crate) fn host(&self) -> Option<IpAddr> {
        match self {
            Self::Host(address) => Some(address.to_canonical()),
            Self::Endpoint(endpoint) => Some(endpoint.ip().to_canonical()),
            Self::Range(_) | Self::Named(_) => None,
        }
    }
}

impl From<&str> for Subject {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

impl From<String> for Subject {
    fn from(name: String) -> Self {
        Self::Named(name.into())
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address) => address.fmt(f),
            Self::Endpoint(endpoint) => endpoint.fmt(f),
            Self::Range(range) => range.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
impl<T: AsRef<str> + ?Sized> PartialEq<&T> for Subject {
    fn eq(&self, text: &&T) -> bool {
        self.to_string().as_str() == text.as_ref()
    }
}
