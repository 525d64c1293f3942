//! The daemon's HTTP server.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ipnet::IpNet;
use jiff::Timestamp;
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::SockaddrStorage;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde_json::value::to_raw_value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tracing::debug;

use super::metrics;
use crate::base::net::is_one_address;
use crate::contract::history::stored::Stored;
use crate::contract::identity::{Identity, ServedReport};
use crate::engine::board::Board;
use crate::sys::bpf;

/// Past this, each new client evicts another, so that idle ones cannot keep a scrape out.
/// The host with the most connections loses its oldest. The limit is lower if this would take more
/// than an eighth of the process's descriptors.
const MAX_CLIENTS: u64 = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CLIENT_LIFETIME: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 * 1024;

type Reply = Response<Full<Bytes>>;

pub struct Server {
    pub board: Arc<Board>,
    pub registry: Registry,
    /// Whether clients on other hosts may read pod names and error texts.
    pub expose_findings: bool,
}

/// The open connections, the oldest first.
struct Clients {
    open: Vec<(IpAddr, AbortHandle)>,
    limit: usize,
}

impl Clients {
    /// Most descriptors are kept for the checks, however few this process may have.
    fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            open: Vec::new(),
            limit: (descriptors / 8).clamp(1, MAX_CLIENTS) as usize,
        }
    }

    /// The host with the most connections makes room, so that one host's flood spares the others.
    fn admit(&mut self, host: IpAddr, task: AbortHandle) {
        self.open.retain(|(_, task)| !task.is_finished());
        self.open.push((host, task));
        if self.open.len() <= self.limit {
            return;
        }
        let mut counts = HashMap::<IpAddr, usize>::new();
        for (host, _) in &self.open {
            *counts.entry(*host).or_default() += 1;
        }
        let most = counts.values().max();
        if let Some(at) = self
            .open
            .iter()
            .position(|(host, _)| counts.get(host) == most)
        {
            self.open.remove(at).1.abort();
        }
    }
}

impl Server {
    pub async fn run(self, listener: TcpListener) -> Infallible {
        let server = Arc::new(self);
        let mut clients = Clients::new();
        loop {
            match listener.accept().await {
                Ok((stream, client)) => {
                    let task = tokio::spawn(Arc::clone(&server).attend(stream, client));
                    clients.admit(client.ip(), task.abort_handle());
                    // A request that has already arrived is answered before a flood can evict it.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    debug!("cannot accept a client: {error}");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, client: SocketAddr) {
        let service = service_fn(|request| {
            std::future::ready(Ok::<_, Infallible>(self.answer(&request, client)))
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_REQUEST_BYTES)
            .half_close(true)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        if let Ok(Err(error)) = tokio::time::timeout(CLIENT_LIFETIME, connection).await {
            debug!("client {client}: {error}");
        }
    }

    fn answer(&self, request: &Request<Incoming>, client: SocketAddr) -> Reply {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut reply = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            reply
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return reply;
        }
        let board = &self.board;
        let trusted = self.expose_findings || client.ip().to_canonical().is_loopback();
        match request.uri().path() {
            "/metrics" => match metrics::render(&self.registry) {
                Ok(text) => reply(StatusCode::OK, metrics::CONTENT_TYPE, text),
                Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            },
            "/readyz" if board.last_evaluation().is_none() => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "starting")
            }
            "/healthz" | "/readyz" => match board.liveness_error() {
                None => plain(StatusCode::OK, "ok"),
                Some(error) => plain(StatusCode::SERVICE_UNAVAILABLE, &error),
            },
            "/findings" | "/history" if !trusted => plain(
                StatusCode::FORBIDDEN,
                "this answers only loopback clients, unless --expose-findings is set",
            ),
            "/findings" => json(&ServedReport {
                report: board.report(),
                host: Some(self.identity()),
            }),
            "/history" if request.uri().query() == Some("whole") => {
                let episodes = board.history().iter().flat_map(to_raw_value).collect();
                let now = Timestamp::now();
                json(&Stored::new(board.node(), now, episodes, board.backdrop()))
            }
            "/history" => json(&board.history()),
            _ => plain(
                StatusCode::NOT_FOUND,
                "try /metrics, /findings, /history, /healthz or /readyz",
            ),
        }
    }

    fn identity(&self) -> Identity {
        let addresses = self.board.addresses();
        let identity = Identity {
            subnets: subnets_of(&addresses),
            addresses,
            kernel: bpf::release(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        identity.bounded()
    }
}

fn subnets_of(addresses: &[IpAddr]) -> Vec<IpNet> {
    let ip = |it: SockaddrStorage| {
        let v4 = it.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or_else(|| Some(it.as_sockaddr_in6()?.ip().into()))
    };
    let subnets = getifaddrs().into_iter().flatten().filter_map(|it| {
        let address = ip(it.address?).filter(|it| addresses.contains(it))?;
        IpNet::with_netmask(address, ip(it.netmask?)?).ok()
    });
    let subnets = subnets.filter(|it| !is_one_address(*it));
    Vec::from_iter(BTreeSet::from_iter(subnets.map(|it| it.trunc())))
}

fn json(value: &impl Serialize) -> Reply {
    match serde_json::to_string(value) {
        Ok(text) => reply(StatusCode::OK, "application/json", text + "\n"),
        Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn plain(status: StatusCode, line: &str) -> Reply {
    reply(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body));
    *reply.status_mut() = status;
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
