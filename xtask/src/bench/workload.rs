//! Small operations, done as fast as one core can.
//!
//! One pinned thread repeats the operation. Its core carries a datagram through both nodes and the
//! router, so a percentage is of the whole path. What an observer does on another core, as
//! tcpdump's reader does, is not counted. For bulk TCP, the virtual links carry segments of up to
//! 64 KiB, as a card with tunnel offload does.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use netvitals_lab::{Host, Node, PATIENCE};
use rustix::net::sockopt::set_socket_linger;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::table::Spread;

const PAYLOAD: [u8; 64] = [0; 64];
const DROPPED_PORT: u16 = 9010;
const CLOSED_PORT: u16 = 9011;

pub struct Workload {
    pub name: &'static str,
    host: Host,
    /// How many operations are timed together.
    batch: u32,
    operation: Box<dyn Fn() + Send + Sync>,
}

impl Workload {
    /// Less than a new connection has room for, so that one thread can be both of its ends.
    pub const TCP_BYTES: usize = 60 << 10;

    pub fn udp_from_pod(node: &Node, peer: &Node) -> Self {
        let (sink, address) = peer.udp_sink();
        Self::udp("64-byte UDP, from a pod here", node.pod(), sink, address)
    }

    pub fn udp_to_pod(node: &Node, peer: &Node) -> Self {
        Self {
            name: "64-byte UDP, to a pod here",
            ..Self::udp_from_pod(peer, node)
        }
    }

    /// With both ends on one core, all that an observer costs comes out of the throughput.
    pub fn bulk_tcp(from: &Node, to: &Node) -> Self {
        let connect = || {
            let listener = to
                .pod()
                .within(|| TcpListener::bind((to.pod_address(), 0)))?;
            let address = listener.local_addr()?;
            let client = from.pod().within(|| TcpStream::connect(address))?;
            client.set_nodelay(true)?;
            client.set_write_timeout(Some(PATIENCE))?;
            Ok::<_, std::io::Error>((client, listener.accept()?.0))
        };
        let (client, server) = connect().expect("the pods reach each other");
        let buffer = std::sync::Mutex::new(vec![0; Self::TCP_BYTES]);
        Self::new("bulk TCP", from, 8, move || {
            let mut buffer = buffer.lock().expect("no panic holds this lock");
            ((&client).write_all(&buffer))
                .and_then(|()| (&server).read_exact(&mut buffer))
                .expect("the bytes arrive");
        })
    }

    pub fn other_udp(from: &Node, to: &Node) -> Self {
        let sink = to.udp_socket(0);
        let port = sink.local_addr().expect("the socket is bound").port();
        Self::udp(
            "64-byte UDP, host to host",
            from,
            sink,
            (to.address(), port).into(),
        )
    }

    /// The sender's core carries each datagram all the way, so it is there when `send` returns.
    fn udp(name: &'static str, from: &Host, sink: UdpSocket, address: SocketAddr) -> Self {
        let socket = from.udp_socket(0);
        socket.connect(address).expect("there is a route");
        sink.set_read_timeout(Some(PATIENCE))
            .expect("a valid timeout");
        Self::new(name, from, 32, move || {
            socket
                .send(&PAYLOAD)
                .and_then(|_| sink.recv(&mut [0; 64]))
                .expect("the datagram arrives");
        })
    }

    /// A new socket for each question, as resolvers use. The server only sends the question back.
    pub fn dns_query(node: &Node, peer: &Node) -> Self {
        let server = peer.pod().udp_socket(53);
        (server.set_read_timeout(Some(PATIENCE))).expect("a valid timeout");
        let (address, pod) = ((peer.pod_address(), 53), node.pod());
        let ask = move || {
            let client = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            client.set_read_timeout(Some(PATIENCE))?;
            client.connect(address)?;
            client.send(&PAYLOAD)?;
            server.send_to(&PAYLOAD, server.recv_from(&mut [0; 64])?.1)?;
            client.recv(&mut [0; 64])
        };
        Self::new("DNS query, from a pod here", pod, 16, move || {
            ask().expect("the answer arrives");
        })
    }

    /// Datagrams that cross the overlay, and meet a network policy on the node `at`.
    pub fn policy_drop(from: &Node, at: &Node) -> Self {
        at.firewall("forward", format!("udp dport {DROPPED_PORT} drop"));
        let (socket, address) = (from.pod().udp_socket(0), (at.pod_address(), DROPPED_PORT));
        Self::new("overlay packet that a policy drops", from, 32, move || {
            socket.send_to(&PAYLOAD, address).expect("there is a route");
        })
    }

    pub fn syscall(host: &Host) -> Self {
        Self::new("getppid", host, 200, || {
            std::hint::black_box(rustix::process::getppid());
        })
    }

    /// Long work of the kernel's that meets no tracepoint. It shows how fast the machine is just now.
    pub fn reference(host: &Host) -> Self {
        let status = File::open("/proc/self/status").expect("/proc is mounted");
        Self::new("reading a file of /proc", host, 16, move || {
            (status.read_at(&mut [0; 4096], 0)).expect("the file can be read");
        })
    }

    pub fn connect(host: &Host) -> Self {
        Self::new("refused connect, not to etcd", host, 32, || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, CLOSED_PORT)).expect_err("nothing listens");
        })
    }

    /// A reset ends each connection, so that none waits in TIME_WAIT and takes up a port.
    pub fn pod_connect(node: &Node, peer: &Node) -> Self {
        let listener = (peer
            .pod()
            .within(|| TcpListener::bind((peer.pod_address(), 0))))
        .expect("a free port");
        let address = listener.local_addr().expect("the socket is bound");
        Self::new(
            "connect and close, from a pod here",
            node.pod(),
            16,
            move || {
                let client = TcpStream::connect(address).expect("the pods reach each other");
                set_socket_linger(&client, Some(Duration::ZERO)).expect("a valid option");
                let _server = listener.accept().expect("the connection arrives");
                drop(client);
            },
        )
    }

    pub fn exec(host: &Host) -> Self {
        Self::new("fork and exec, 30 variables", host, 1, || {
            let variables =
                (0..30).map(|number| (format!("SETTING_{number}"), "some ordinary value"));
            Command::new("/bin/true")
                .env_clear()
                .envs(variables)
                .status()
                .expect("true runs");
        })
    }

    fn new(
        name: &'static str,
        host: &Host,
        batch: u32,
        operation: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            host: host.clone(),
            batch,
            operation: Box::new(operation),
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// In the median batch.
    pub fn seconds_each(&self) -> f64 {
        let batches = on_last_core(&self.host, || self.batches(Duration::from_millis(300)));
        Spread::from_iter(batches).median / f64::from(self.batch)
    }

    /// Runs `action` during `time` of this workload. Also returns the operations in each second.
    pub fn during<T>(&self, time: Duration, action: impl FnOnce() -> T) -> (T, f64) {
        thread::scope(|scope| {
            let storm =
                scope.spawn(|| on_last_core(&self.host, || self.batches(time)).len() as f64);
            let value = action();
            let batches = storm.join().expect("the workload ran");
            (value, batches * f64::from(self.batch) / time.as_secs_f64())
        })
    }

    /// Runs for `time` on this thread, and returns the seconds that each batch took.
    pub fn batches(&self, time: Duration) -> Vec<f64> {
        let (end, mut batches) = (Instant::now() + time, vec![self.time_batch()]);
        while Instant::now() < end {
            batches.push(self.time_batch());
        }
        batches
    }

    pub fn time_batch(&self) -> f64 {
        let started = Instant::now();
        (0..self.batch).for_each(|_| (self.operation)());
        started.elapsed().as_secs_f64()
    }
}

/// Runs `action` in the network of `host`, on a thread that stays on one core.
pub fn on_last_core<T: Send>(host: &Host, action: impl FnOnce() -> T + Send) -> T {
    host.within(|| {
        let mut core = CpuSet::new();
        core.set(last_core());
        sched_setaffinity(None, &core).expect("we may run on this core");
        action()
    })
}

/// Interrupts favour the first core.
fn last_core() -> usize {
    let allowed = sched_getaffinity(None).expect("a thread has an affinity");
    (0..CpuSet::MAX_CPU)
        .rfind(|&core| allowed.is_set(core))
        .expect("we run on some core")
}
