//! Which cause a failed call stands for, by what its plugin printed.

use std::time::Duration;

use crate::diagnosis::Cause;
use crate::observe::setup::{Failure, file_name};

/// How plugins say that no address is left, in lower case.
const EXHAUSTED: &[&str] = &[
    // host-local
    "no ip addresses available",
    // Calico
    "assigned 0 out of",
    "no more free affine blocks",
    "no ips available",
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
const OF_POD: &[&str] = &[
    // Multus, Calico and the bandwidth plugin
    "annotation",
    "network-attachment-definition",
    "networkattachmentdefinition",
    // host-local, for a fixed address
    "requested ip address",
    "requested ips",
];
/// And how they say that something is wrong which no pod can change.
const OF_NODE: &[&str] = &[
    // The bridge plugin
    "already has an ip address",
    // A plugin's own credentials for the API server
    "unauthorized",
];

const SUBNET_FILE: &str = "subnet.env";

/// The first cause that fits.
pub fn cause(failure: &Failure, hold: Duration) -> Cause {
    if blames_subnet_file(failure) {
        Cause::SubnetFileMissing
    } else if missing_plugin(failure).is_some() {
        Cause::CniBinaryMissing
    } else if says(failure, EXHAUSTED) {
        Cause::IpamExhausted
    } else if failure.time.length() >= hold {
        Cause::CniStalled
    } else {
        Cause::CniFailing
    }
}

/// The path of flannel's subnet file, if the failure names it.
pub fn subnet_file(failure: &Failure) -> Option<&str> {
    let opened = failure.syscalls.iter().map(|failed| failed.target.as_str());
    let mut paths = opened.chain(message(failure).split([' ', ':', '\'', '"']));
    paths.find(|path| path.starts_with('/') && file_name(path) == SUBNET_FILE)
}

/// The delegate that the CNI library could not find, if it says so.
pub fn missing_plugin(failure: &Failure) -> Option<&str> {
    let (_, rest) = message(failure).split_once("failed to find plugin \"")?;
    Some(rest.split_once('"')?.0)
}

fn blames_subnet_file(failure: &Failure) -> bool {
    subnet_file(failure).is_some() || message(failure).contains("loadFlannelSubnetEnv")
}

pub fn blames_pod(failure: &Failure) -> bool {
    says(failure, OF_POD) && !blames_node(failure)
}

pub fn blames_node(failure: &Failure) -> bool {
    says(failure, OF_NODE)
}

fn says(failure: &Failure, any_of: &[&str]) -> bool {
    let message = message(failure).to_lowercase();
    any_of.iter().any(|words| message.contains(words))
}

fn message(failure: &Failure) -> &str {
    failure.message.as_deref().unwrap_or_default()
}
