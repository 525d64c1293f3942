//! A stand-in for the API server that lists Nodes that never change, for labs that have no real one.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Daemon, Node, PATIENCE, Style, Vtep, eventually};

const KUBECONFIG: &str = "/run/roster.kubeconfig";
const LONG_AGO: &str = "2001-01-01T00:00:00Z";

impl Node {
    /// Starts the daemon with `--roster`, and waits until that has given it peers.
    #[track_caller]
    pub fn serve_with_roster(&self) -> Daemon {
        let all = (1..=self.cluster_size).map(|number| self.vtep_of(number));
        let nodes = Vec::from_iter(all.map(|it| node_object(&it, self.overlay().style)));
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 6443));
        self.keep(self.listen(address, move |client| answer(client, &nodes)));
        // An empty list of authorities keeps the client from asking for the system's, which a guest lacks.
        let cluster =
            json!({"server": format!("http://{address}"), "certificate-authority-data": "Cg=="});
        let kubeconfig = json!({
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {}}],
        });
        self.write(KUBECONFIG, kubeconfig.to_string());
        let daemon = self.serve_with(&["--roster", "--kubeconfig", KUBECONFIG]);
        let has_peers = || daemon.metric("netvitals_peers") > 0.0;
        assert!(eventually(PATIENCE, has_peers), "{:#?}", daemon.report());
        daemon
    }
}

fn node_object(vtep: &Vtep, style: Style) -> Value {
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO});
    let mut node = json!({
        "metadata": {"name": format!("node-{}", vtep.number), "creationTimestamp": LONG_AGO},
        "status": {"addresses": [{"address": vtep.underlay}], "conditions": [ready]},
    });
    let ranges = json!([vtep.blocks[0].to_string()]);
    match style {
        Style::Ovn => {
            let subnets = json!({"default": ranges}).to_string();
            node["metadata"]["annotations"] = json!({"k8s.ovn.org/node-subnets": subnets});
        }
        Style::Weave | Style::Aws | Style::Azure => {}
        _ => node["spec"] = json!({"podCIDRs": ranges}),
    }
    node
}

fn answer(mut client: TcpStream, nodes: &[Value]) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let request = String::from_iter(lines.take_while(|it| !it.is_empty()));
    if request.contains("watch=true") {
        write!(
            client,
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        )?;
        // A bookmark now and then, until the daemon is gone.
        let object = json!({"metadata": {"resourceVersion": "1"}});
        let line = format!("{}\n", json!({"type": "BOOKMARK", "object": object}));
        loop {
            write!(client, "{:x}\r\n{line}\r\n", line.len())?;
            thread::sleep(Duration::from_secs(5));
        }
    }
    let body = json!({"metadata": {"resourceVersion": "1"}, "items": nodes}).to_string();
    write!(
        client,
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
