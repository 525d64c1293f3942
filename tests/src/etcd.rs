//! Real etcd, and its real client.

use std::net::SocketAddr;

use crate::{Host, Node, Process, wait_until};

/// One etcd server, killed when this is dropped. Its data outlives it.
#[must_use = "etcd is killed when this is dropped"]
pub struct Etcd {
    pub process: Process,
    /// Where other hosts reach it. It also listens on that port of 127.0.0.1.
    pub endpoint: SocketAddr,
}

impl Node {
    /// Starts a cluster of one member on the client port `port`, and waits until it answers.
    pub fn start_etcd(&self, port: u16) -> Etcd {
        let etcd = self.start_etcd_with(port, &[]);
        wait_until("etcd answers", || self.etcd_answers(etcd.endpoint));
        etcd
    }

    /// Starts etcd with more `flags`, and does not wait: a member needs its quorum to answer.
    pub fn start_etcd_with(&self, port: u16, flags: &[&str]) -> Etcd {
        let endpoint = SocketAddr::new(self.address(), port);
        let process = Process::spawn(
            self.command("etcd")
                .arg(format!("--name={}", self.name()))
                .arg(format!("--data-dir=/var/lib/etcd-{port}"))
                .arg(format!(
                    "--listen-client-urls=http://{endpoint},http://127.0.0.1:{port}"
                ))
                .arg(format!("--advertise-client-urls=http://{endpoint}"))
                .args(flags),
        );
        Etcd { process, endpoint }
    }
}

impl Host {
    /// Starts `etcdctl`, which gives up on a silent server after two seconds.
    pub fn etcdctl(&self, endpoint: SocketAddr, arguments: &[&str]) -> Process {
        Process::spawn(
            self.command("etcdctl")
                .env("ETCDCTL_API", "3")
                .arg(format!("--endpoints=http://{endpoint}"))
                .args(["--dial-timeout=2s", "--command-timeout=2s"])
                .args(arguments),
        )
    }

    pub fn etcd_answers(&self, endpoint: SocketAddr) -> bool {
        self.etcdctl(endpoint, &["get", "/registry/health"])
            .wait()
            .succeeded()
    }
}
