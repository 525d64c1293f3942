//! Two read-only CRI requests to the container runtime, over the socket that the kubelet uses.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, TE};
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;

use crate::base::text::printable;
use crate::checks::setup::state::Answer;
use crate::sys::root::{FileError, HostRoot};

/// Even a busy runtime answers in milliseconds, since neither request waits for a container.
const TIMEOUT: Duration = Duration::from_secs(8);
/// Each sandbox comes with its pod's annotations, which may be large. If the answer is larger than
/// this, the runtime's sandboxes are unknown.
const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_TEXT: usize = 600;
/// A gRPC message starts with a compression flag (1 byte) and its length (4 bytes).
const FRAME_HEADER: usize = 5;
static EMPTY_MESSAGE: [u8; FRAME_HEADER] = [0; FRAME_HEADER];

/// The parts of Kubernetes' `runtime.v1` messages that matter here.
mod wire {
    #[derive(prost::Message)]
    pub struct StatusResponse {
        #[prost(message, tag = "1")]
        pub status: Option<RuntimeStatus>,
    }

    #[derive(prost::Message)]
    pub struct RuntimeStatus {
        #[prost(message, repeated, tag = "1")]
        pub conditions: Vec<RuntimeCondition>,
    }

    #[derive(prost::Message)]
    pub struct RuntimeCondition {
        #[prost(string, tag = "1")]
        pub kind: String,
        #[prost(bool, tag = "2")]
        pub status: bool,
        #[prost(bytes = "vec", tag = "4")]
        pub message: Vec<u8>,
    }

    #[derive(prost::Message)]
    pub struct ListPodSandboxResponse {
        #[prost(message, repeated, tag = "1")]
        pub items: Vec<PodSandbox>,
    }

    #[derive(prost::Message)]
    pub struct PodSandbox {
        #[prost(string, tag = "1")]
        pub id: String,
        #[prost(int32, tag = "3")]
        pub state: i32,
        #[prost(uint64, tag = "4")]
        pub created_at_nanos: u64,
    }

    pub const SANDBOX_READY: i32 = 0;
}

pub struct Sandbox {
    pub id: String,
    pub age: Duration,
}

pub fn status(root: &HostRoot, socket: &Path) -> Answer {
    let conditions = match ask::<wire::StatusResponse>(root, socket, "Status") {
        Ok(response) => response.status.unwrap_or_default().conditions,
        Err(answer) => return answer,
    };
    let why_not = |kind| {
        let unmet = conditions.iter().find(|it| it.kind == kind && !it.status)?;
        Some(printable(&unmet.message, MAX_TEXT))
    };
    why_not("RuntimeReady")
        .map(Answer::NotReady)
        .or_else(|| why_not("NetworkReady").map(Answer::NetworkNotReady))
        .unwrap_or(Answer::Ready)
}

/// The sandboxes that are in the ready state.
pub fn sandboxes(root: &HostRoot, socket: &Path) -> Option<Vec<Sandbox>> {
    let list: wire::ListPodSandboxResponse = ask(root, socket, "ListPodSandbox").ok()?;
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
    let running = list.items.into_iter();
    let running = running.filter(|it| it.state == wire::SANDBOX_READY);
    let sandbox = |it: wire::PodSandbox| Sandbox {
        id: it.id,
        age: now.saturating_sub(Duration::from_nanos(it.created_at_nanos)),
    };
    Some(running.map(sandbox).collect())
}

/// Calls `method` with an empty request, on a new connection.
fn ask<T: Message + Default>(root: &HostRoot, socket: &Path, method: &str) -> Result<T, Answer> {
    let handle = root.locate(socket).map_err(|error| match error {
        FileError::Unreadable(_) => refused(error),
        _ => Answer::Unreachable(error.to_string()),
    })?;
    let exchange = async {
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let stream = UnixStream::connect(path)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::ConnectionRefused => Answer::Unreachable("refuses connections".into()),
                // The socket's accept queue is full.
                ErrorKind::WouldBlock => Answer::Silent,
                _ => refused(error),
            })?;
        call(stream, method).await
    };
    let body = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(refused)?
        .block_on(async { tokio::time::timeout(TIMEOUT, exchange).await })
        .unwrap_or(Err(Answer::Silent))?;
    T::decode(body).map_err(refused)
}

async fn call(stream: UnixStream, method: &str) -> Result<Bytes, Answer> {
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(refused)?;
    tokio::spawn(connection);
    let request = Request::post(format!(
        "http://localhost/runtime.v1.RuntimeService/{method}"
    ))
    .header(CONTENT_TYPE, "application/grpc")
    .header(TE, "trailers")
    .body(Full::new(Bytes::from_static(&EMPTY_MESSAGE)))
    .map_err(refused)?;
    let (head, body) = sender
        .send_request(request)
        .await
        .map_err(refused)?
        .into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES)
        .collect()
        .await
        .map_err(refused)?;
    // A gRPC error without a body has its status in the headers, not in the trailers.
    require_success(body.trailers().unwrap_or(&head.headers))?;
    let mut body = body.to_bytes();
    body.advance(FRAME_HEADER.min(body.len()));
    Ok(body)
}

fn require_success(fields: &HeaderMap) -> Result<(), Answer> {
    let field = |name| fields.get(name).map_or(&[][..], |value| value.as_bytes());
    match field("grpc-status") {
        b"0" => Ok(()),
        b"" => Err(refused("it does not speak gRPC")),
        _ => Err(Answer::Refused(printable(field("grpc-message"), MAX_TEXT))),
    }
}

fn refused(reason: impl ToString) -> Answer {
    Answer::Refused(printable(reason.to_string(), MAX_TEXT))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_socket_without_a_runtime_is_told_from_one_that_is_not_understood() {
        let folder = tempfile::tempdir().unwrap();
        let root = HostRoot::open(&folder).unwrap();
        let answer = || status(&root, "/cri.sock".as_ref());
        assert_eq!(answer(), Answer::Unreachable("does not exist".into()));

        let listener = UnixListener::bind(folder.path().join("cri.sock")).unwrap();
        let server = std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        });
        assert!(matches!(answer(), Answer::Refused(_)));
        server.join().unwrap().unwrap();
    }
}
