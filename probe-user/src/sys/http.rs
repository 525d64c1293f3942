//! A minimal HTTP client, for a GET from a daemon or from this node's etcd.

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::base::text::printable;

const MAX_BODY_BYTES: usize = 4 << 20;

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
    ensure!(
        head.status.is_success(),
        "{} ({})",
        head.status,
        printable(body.trim_ascii(), 200)
    );
    Ok(body)
}
