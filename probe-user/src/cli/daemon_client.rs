//! Reads JSON from a running daemon.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hyper::Uri;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

use crate::contract::reading::lenient;
use crate::sys::http;

pub const DEFAULT_PORT: u16 = 19480;
/// This is less than node-problem-detector's default timeout of 5 s.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Bounds memory: a small JSON value takes many times its size once it is parsed.
const MAX_VALUES: usize = 200_000;

/// Where a daemon listens.
#[derive(Clone, Debug)]
pub struct Daemon {
    host: String,
    port: u16,
    /// The path before the route, for a daemon behind a proxy.
    prefix: String,
}

impl std::str::FromStr for Daemon {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as http://127.0.0.1:19480";
        let url = if text.contains("://") {
            text.to_owned()
        } else {
            format!("http://{text}")
        };
        let url = url
            .parse::<Uri>()
            .ok()
            .filter(|url| url.scheme_str() == Some("http"))
            .ok_or(FORM)?;
        let (authority, host) = url.authority().zip(url.host()).ok_or(FORM)?;
        let has_port = !authority.as_str().ends_with(host);
        Ok(Self {
            host: host.to_owned(),
            port: if has_port {
                url.port_u16().ok_or(FORM)?
            } else {
                DEFAULT_PORT
            },
            prefix: url
                .path()
                .trim_end_matches('/')
                .trim_end_matches("/findings")
                .trim_end_matches("/history")
                .into(),
        })
    }
}

impl From<SocketAddr> for Daemon {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: match address {
                SocketAddr::V4(address) => address.ip().to_string(),
                SocketAddr::V6(address) => format!("[{}]", address.ip()),
            },
            port: address.port(),
            prefix: String::new(),
        }
    }
}

impl Daemon {
    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let body =
            runtime.block_on(async { tokio::time::timeout(TIMEOUT, self.fetch(route)).await });
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        let Self { host, port, prefix } = self;
        let url = format!("http://{host}:{port}{prefix}{route}");
        let body = body
            .unwrap_or_else(|_| Err(anyhow!("no answer in {} s", TIMEOUT.as_secs())))
            .map_err(|error| {
                anyhow!("cannot read {url}: {error:#}; see that `netvitals serve` runs there")
            })?;
        let parse = || {
            let values = body.iter().filter(|byte| b",[{".contains(byte)).count();
            ensure!(values <= MAX_VALUES, "it has more than {MAX_VALUES} values");
            Ok(lenient::from_untrusted(serde_json::from_slice(&body)?)?)
        };
        parse().with_context(|| format!("{url} does not answer as netvitals does"))
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }

    pub async fn fetch(&self, route: &str) -> Result<Bytes> {
        let Self { host, port, prefix } = self;
        let stream = TcpStream::connect((host.trim_matches(['[', ']']), *port)).await?;
        http::get(
            stream,
            &format!("{host}:{port}"),
            &format!("{prefix}{route}"),
        )
        .await
    }
}

/// Leaves out the scheme and the default port.
impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            DEFAULT_PORT => write!(f, "{}{}", self.host, self.prefix),
            port => write!(f, "{}:{port}{}", self.host, self.prefix),
        }
    }
}
