//! Events about connects to etcd's ports.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// One connect, once its outcome is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Connect {
    pub endpoint: SocketAddr,
    pub result: ConnectResult,
    /// The error on the socket, as `ECONNREFUSED`. A client that gives up leaves none.
    pub errno: Option<String>,
    pub duration_seconds: f64,
    /// Null if the connect began before netvitals did.
    pub pid: Option<u32>,
    pub process: Option<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConnectResult {
    Ok,
    Refused,
    /// Nothing came back in about a second or more.
    Timeout,
    /// There is no route, or ICMP says that the host cannot be reached.
    Unroutable,
    /// The client closed the socket early, with no answer yet.
    Cancelled,
}
