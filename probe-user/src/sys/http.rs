//! A minimal HTTP client, for a GET from a daemon or from a program of this node.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::base::text::printable;

const MAX_BODY_BYTES: usize = 4 << 20;

/// Gets a program's metrics, and blocks meanwhile. `None` if that takes too long.
#[cfg(target_os = "linux")]
pub fn metrics_of(
    endpoint: std::net::SocketAddr,
    timeout: std::time::Duration,
) -> Option<Result<Bytes>> {
    let page = async {
        let stream = tokio::net::TcpStream::connect(endpoint).await?;
        get(stream, &endpoint.to_string(), "/metrics").await
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().ok()?;
    runtime.block_on(async { tokio::time::timeout(timeout, page).await.ok() })
}

/// Gets one page over an open connection.
pub async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    path: &str,
) -> Result<Bytes> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, host);
    let (head, body) = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?
        .into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(|error| anyhow!(error))?
        .to_bytes();
    match head.status.is_success() {
        true => Ok(body),
        false => Err(Refusal(head.status, printable(body.trim_ascii(), 200)).into()),
    }
}

/// An answer other than success, with the start of its text.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.0, self.1)
    }
}

impl std::error::Error for Refusal {}

/// An IPv6 address comes without its brackets.
pub fn host_and_port(uri: &hyper::Uri) -> Option<(&str, u16)> {
    let usual = match uri.scheme_str() {
        Some("https") => Some(443),
        Some("http") => Some(80),
        _ => None,
    };
    let host = uri.host()?.trim_matches(['[', ']']);
    Some((host, uri.port_u16().or(usual)?)).filter(|(host, port)| !host.is_empty() && *port != 0)
}
