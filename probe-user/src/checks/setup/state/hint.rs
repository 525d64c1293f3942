//! What a plugin's error message suggests.
//!
//! Plugins repeat a pod's name and annotations in their errors, so anyone who can create a pod can
//! write part of a message. The rules must therefore confirm a hint before they trust it.

use super::{AddressRange, FailedSyscall, file_name};
use crate::base::plugins::FLANNEL_SUBNET_FILE;

/// How plugins say that no address is left, in lower case.
const NO_ADDRESS: &[&str] = &[
    // host-local
    "no ip addresses available",
    // Calico
    "assigned 0 out of",
    "ipam allocated only 0",
    "no more free affine blocks",
    "no ips available",
    "per host block limit",
    // Cilium
    "range is full",
    "no ips currently available",
    "cidr ranges are exhausted",
    // Whereabouts
    "could not allocate ip in range",
    // Amazon VPC and Azure
    "failed to assign an ip address",
    "not enough ips available",
    "no available address",
    // Other ways to say the same
    "no available ip",
    "noavailableaddress",
    "no free ip",
    "pool is exhausted",
    "subnet is full",
];

/// How plugins reject what a pod has asked for, in lower case.
const BAD_REQUEST: &[&str] = &[
    // Multus, Calico and the bandwidth plugin
    "annotation",
    "network-attachment-definition",
    "networkattachmentdefinition",
    // host-local, for a fixed address
    "requested ip address",
    "requested ips",
];
/// OVN-Kubernetes waits for an annotation that its own controller writes.
const AWAITS_CONTROLLER: &str = "waiting for annotation";

const SUBNET_FILE: &str = "subnet.env";
const MISSING_PLUGIN: &str = "failed to find plugin";
/// Cilium's plugin quotes its agent's error after these words. That quote is not a pod's text.
const CILIUM_AGENT_PREFIX: &str = "postIpamFailure \"";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    /// The API server refuses the plugin's own credentials.
    Unauthorized,
    /// The bridge has an address of another range.
    BridgeAddress,
    /// The plugin rejects something that the pod has asked for.
    BadRequest,
    /// flannel's subnet file, at this path, is missing or unusable.
    SubnetFile(String),
    MissingPlugin(String),
    NoAddress(EmptyPool),
}

/// The pool that has no address left, according to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EmptyPool {
    HostLocal(AddressRange),
    Whereabouts(AddressRange),
    Unnamed,
}

impl Hint {
    /// The first hint that matches. Words that also occur in the pod's name are ignored.
    pub(super) fn of(message: &str, syscalls: &[FailedSyscall], pod: &str) -> Option<Self> {
        let own_words = unquoted(&message.replace(CILIUM_AGENT_PREFIX, " "));
        let (whole, lowered) = (message.to_lowercase(), own_words.to_lowercase());
        let has = |text: &str, words: &str| text.contains(words) && !pod.contains(words);
        let says = |words: &str| has(&lowered, words);
        if says("unauthorized") {
            return Some(Self::Unauthorized);
        }
        if says("already has an ip address") {
            return Some(Self::BridgeAddress);
        }
        // Quoted text counts here: a pod that injects these words only gets itself blamed.
        if BAD_REQUEST.iter().any(|it| has(&whole, it)) && !whole.contains(AWAITS_CONTROLLER) {
            return Some(Self::BadRequest);
        }
        let opened = syscalls.iter().map(|failed| failed.target.as_str());
        let mut paths = opened.chain(own_words.split([' ', ':']));
        let path = paths.find(|it| it.starts_with('/') && file_name(it) == SUBNET_FILE);
        let path = path.filter(|it| *it == FLANNEL_SUBNET_FILE || !pod.contains(SUBNET_FILE));
        if let Some(path) = path.or(says("loadflannelsubnetenv").then_some(FLANNEL_SUBNET_FILE)) {
            return Some(Self::SubnetFile(path.into()));
        }
        if let Some(name) = missing_plugin(message).filter(|_| says(MISSING_PLUGIN)) {
            return Some(Self::MissingPlugin(name.into()));
        }
        let is_exhausted = NO_ADDRESS.iter().copied().any(says);
        is_exhausted.then(|| Self::NoAddress(EmptyPool::named_in(&own_words)))
    }
}

impl EmptyPool {
    fn named_in(message: &str) -> Self {
        let host_local = AddressRange::in_message(message).map(Self::HostLocal);
        let whereabouts = || {
            let (_, rest) = message.split_once("allocate IP in range: ip: ")?;
            let mut addresses = rest.split(' ').take(4).filter_map(|it| it.parse().ok());
            let (first, last) = (addresses.next()?, addresses.next()?);
            Some(Self::Whereabouts(AddressRange {
                first,
                last,
                gateway: std::net::Ipv4Addr::UNSPECIFIED.into(),
            }))
        };
        host_local.or_else(whereabouts).unwrap_or(Self::Unnamed)
    }
}

fn missing_plugin(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once(MISSING_PLUGIN)?;
    let (name, _) = rest.strip_prefix(" \"")?.split_once('"')?;
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    name.chars().all(is_plain).then_some(name)
}

/// The message without the text in quotes or brackets, where plugins repeat their input.
fn unquoted(message: &str) -> String {
    let (mut kept, mut closer, mut previous) = (String::new(), None, ' ');
    for character in message.chars() {
        match (closer, character) {
            (Some(end), _) if character == end && previous != '\\' => closer = None,
            (Some(_), _) => {}
            // A quote mark after a letter is an apostrophe, or closes a quote whose start was cut.
            (None, '"' | '\'' | '`') if !previous.is_alphanumeric() => closer = Some(character),
            (None, '(') => closer = Some(')'),
            (None, '[') => closer = Some(']'),
            (None, _) => kept.push(character),
        }
        previous = character;
    }
    kept
}
