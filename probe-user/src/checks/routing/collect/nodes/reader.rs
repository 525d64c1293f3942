//! The roster's two requests. Both are lists that the API server answers from its cache, not from etcd.

use std::io::{BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, DATE};
use hyper::http::HeaderValue;
use hyper::http::response::Parts;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use kube::Client;
use kube::api::ListParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use super::node::NodeList;
use super::table::Table;
use crate::checks::routing::topology::roster::{ListedNode, NodeDetails};
use crate::sys::kubernetes::client::{TIMEOUT, connect};

const NODES: &str = "/api/v1/nodes";
const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
/// Applies both before and after decompression. 5,000 rows take under 2 MiB.
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// The methods block, so they must not be called on a thread that runs async tasks.
pub struct NodeReader {
    client: Client,
    runtime: Runtime,
}

impl NodeReader {
    /// Reads the credentials, but sends nothing: the API server may be down.
    pub fn open(kubeconfig: Option<&Path>) -> Result<Self> {
        let open = || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let client = runtime.block_on(connect("--roster", kubeconfig))?;
            Ok(Self { client, runtime })
        };
        // The caller may be inside another runtime.
        let opened = std::thread::scope(|scope| scope.spawn(open).join());
        opened.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub fn list(&self) -> Result<Vec<ListedNode>> {
        let list = || {
            let request = Request::get(format!("{NODES}?resourceVersion=0&includeObject=None"));
            let request = request.header(ACCEPT, AS_TABLE).body(Vec::new())?;
            self.get::<Table>(request)?.0.nodes()
        };
        list().context("cannot list the Nodes")
    }

    /// `None` if there is no such Node. Uses a filtered list, so that the `get` permission is not
    /// needed.
    pub fn describe(&self, name: &str) -> Result<Option<NodeDetails>> {
        let describe = || {
            let only = ListParams::default().fields(&format!("metadata.name={name}"));
            let request = kube::core::Request::new(NODES).list(&only.match_any())?;
            let (list, now) = self.get::<NodeList>(request)?;
            anyhow::Ok(list.items.into_iter().next().map(|it| it.details(now)))
        };
        describe().context("cannot read a Node")
    }

    /// Also returns the time on the API server's clock, since this node's clock may be wrong.
    fn get<T: DeserializeOwned>(&self, mut request: Request<Vec<u8>>) -> Result<(T, Timestamp)> {
        let headers = request.headers_mut();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        // Minutes pass between requests, and thousands of idle connections cost the server memory.
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        let (head, body) = self.runtime.block_on(self.exchange(request))?;
        if !head.status.is_success() {
            #[derive(Deserialize)]
            struct Status {
                message: String,
            }
            let status = decode::<Status>(&head, &body);
            bail!(status.map_or_else(|_| head.status.to_string(), |it| it.message));
        }
        let date = head.headers.get(DATE);
        let date = date.and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
        Ok((decode(&head, &body)?, date.unwrap_or_else(Timestamp::now)))
    }

    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<(Parts, Bytes)> {
        let exchange = async {
            let (head, body) = self
                .client
                .send(request.map(Into::into))
                .await?
                .into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            Ok((head, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
        };
        let outcome = match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(outcome) => outcome.map_err(|it: anyhow::Error| anyhow!("{}", it.root_cause())),
            Err(_) => Err(anyhow!(
                "the API server did not answer in {} s",
                TIMEOUT.as_secs()
            )),
        };
        // The connection is closed by a task, and tasks run only while we wait.
        tokio::time::sleep(Duration::from_millis(1)).await;
        outcome
    }
}

/// Decompresses while parsing, so that the whole text is never in memory.
fn decode<T: DeserializeOwned>(head: &Parts, body: &[u8]) -> Result<T> {
    let text: Box<dyn Read> = match head.headers.get(CONTENT_ENCODING) {
        Some(encoding) if encoding == "gzip" => Box::new(GzDecoder::new(body)),
        _ => Box::new(body),
    };
    serde_json::from_reader(BufReader::new(text.take(MAX_ANSWER_BYTES as u64)))
        .context("the answer is not what an API server sends, or is over 16 MiB")
}
