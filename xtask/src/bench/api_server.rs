//! A stand-in for an API server with thousands of Nodes. It lists them and netvitals' pods page by
//! page, and answers a forwarded port with that node's report.
//!
//! Its objects are as large as real ones, and it waits as a server across a network does. It refuses
//! requests past the real one's default limit. It has no TLS.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use super::daemon::PORT;

const ROUND_TRIP: Duration = Duration::from_millis(20);
/// Reading 500 objects from etcd, and encoding them.
const TIME_FOR_A_PAGE: Duration = Duration::from_millis(200);
/// Two handshakes of TCP and TLS, to the server and from there to the kubelet, and the runtime's work.
const TIME_TO_FORWARD: Duration = Duration::from_millis(100);
const PAGE: usize = 500;
/// `--max-requests-inflight`.
const MAX_REQUESTS: usize = 400;
/// How many entries of `managedFields` make an object about 10 KiB.
const MANAGED_FIELDS: usize = 400;

struct Server {
    reports: PathBuf,
    /// Each page's items, as JSON.
    nodes: Vec<String>,
    pods: Vec<String>,
}

/// `reports` is the folder of a made-up fleet.
pub fn serve(listener: TcpListener, reports: &Path) -> Result<()> {
    let list: Value = serde_json::from_slice(&fs::read(reports.join("nodes.json"))?)?;
    let nodes = list["items"].as_array().context("no Nodes")?;
    let fields = (0..MANAGED_FIELDS).map(|it| (format!("f:a-managed-field-{it}"), json!({})));
    let fields = json!([{"fieldsV1": Value::from_iter(fields)}]);
    let pages = |object: &dyn Fn(&Value) -> Value| {
        let padded = |node| {
            let mut object = object(node);
            object["metadata"]["managedFields"] = fields.clone();
            object
        };
        let page = |nodes| Value::from_iter(<[_]>::iter(nodes).map(padded)).to_string();
        nodes.chunks(PAGE).map(page).collect()
    };
    let server = Arc::new(Server {
        reports: reports.into(),
        nodes: pages(&Value::clone),
        pods: pages(&pod_on),
    });
    thread::spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            let server = Arc::clone(&server);
            thread::spawn(move || server.answer(client));
        }
    });
    Ok(())
}

fn pod_on(node: &Value) -> Value {
    let name = &node["metadata"]["name"];
    json!({
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"nodeName": name, "containers": [{"name": "netvitals"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

impl Server {
    fn answer(self: Arc<Self>, mut client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let request = Vec::from_iter(lines.take_while(|it| !it.is_empty()));
        let path = (request.first().and_then(|it| it.split(' ').nth(1))).context("no request")?;
        if Arc::strong_count(&self) > MAX_REQUESTS {
            return reply(&mut client, "429 Too Many Requests", "");
        }
        if let Some((pod, _)) = path.split_once("/portforward") {
            let key = (request.iter()).find_map(|it| it.strip_prefix("sec-websocket-key: "));
            let node = pod.rsplit('/').next().unwrap_or_default();
            return self.forward(client, node, key.context("no key")?);
        }
        let pages = if path.contains("/nodes") {
            &self.nodes
        } else {
            &self.pods
        };
        let asked = path
            .split(['?', '&'])
            .find_map(|it| it.strip_prefix("continue="));
        let page: usize = asked.map_or(Ok(0), str::parse)?;
        let next = (page + 1 < pages.len()).then(|| (page + 1).to_string());
        let list = format!(
            r#"{{"metadata": {}, "items": {}}}"#,
            json!({"continue": next}),
            pages[page]
        );
        sleep(TIME_FOR_A_PAGE + ROUND_TRIP);
        reply(&mut client, "200 OK", &list)
    }

    /// Each message begins with its channel: 0 for data, 1 for errors. Both first name the port.
    fn forward(&self, mut client: TcpStream, node: &str, key: &str) -> Result<()> {
        sleep(TIME_TO_FORWARD + ROUND_TRIP);
        let head = format!(
            "HTTP/1.1 101 Switching Protocols\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\
             sec-websocket-protocol: v4.channel.k8s.io\r\nsec-websocket-accept: {}\r\n\r\n",
            derive_accept_key(key.as_bytes())
        );
        client.write_all(head.as_bytes())?;
        let mut socket = WebSocket::from_raw_socket(client, Role::Server, None);
        for channel in [0, 1] {
            socket.send(Message::binary(
                [&[channel][..], &PORT.to_le_bytes()].concat(),
            ))?;
        }
        socket.read()?;
        sleep(ROUND_TRIP);
        let (mut answer, path) = (vec![0], self.reports.join(format!("{node}.json")));
        reply(&mut answer, "200 OK", &fs::read_to_string(path)?)?;
        socket.send(Message::binary(answer))?;
        while socket.read().is_ok() {}
        Ok(())
    }
}

fn reply(client: &mut impl Write, status: &str, body: &str) -> Result<()> {
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    Ok(client.write_all((head + body).as_bytes())?)
}
