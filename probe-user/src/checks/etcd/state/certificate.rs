//! The certificates that the manifests of etcd and of the API server name.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Server,
    ServerCa,
    Peer,
    PeerCa,
    /// The API server's client certificate for etcd.
    Client,
    ClientCa,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub role: Role,
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub path: PathBuf,
    pub expires: Timestamp,
    /// By this host's clock.
    pub has_expired: bool,
}
