//! Finds this node's witness, and keeps a few of its sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::base::clock::Moment;
use crate::engine::watch::helper::Helper;
use crate::sys::processes;
use crate::sys::witnesses::WitnessScan;
use crate::witness::lending::Connection;
use crate::witness::wire::NodeId;

const SEARCH_PAUSE: Duration = Duration::from_secs(3);
/// Of each protocol and address family.
const SOCKETS_OF_A_KIND: usize = 8;

pub struct Finder(Helper<(), Option<Witness>>);

pub struct Witness {
    connection: Connection,
    idle: Vec<((Domain, Type), Socket)>,
    /// The addresses that its probes have left from.
    pub addresses: Vec<IpAddr>,
    /// The `kubernetes` Service, as the kubelet has told it to the pod.
    pub api_service: Option<SocketAddr>,
}

impl Finder {
    pub fn start(node: NodeId) -> io::Result<Self> {
        let mut scan = WitnessScan::new();
        let find = move |()| {
            scan.running()
                .ok()?
                .iter()
                .find_map(|it| Witness::borrow(it.pid, node))
        };
        Ok(Self(Helper::start("lender", SEARCH_PAUSE, find)?))
    }

    pub fn search(&mut self, now: Moment) -> Option<Witness> {
        let found = self.0.reply().and_then(|it| it.1);
        if found.is_none() {
            self.0.ask_if_due(now, || ());
        }
        found
    }
}

impl Witness {
    fn borrow(pid: u32, node: NodeId) -> Option<Self> {
        let (connection, sockets) = Connection::borrow_from(pid, node).ok()?;
        let variable = |name| processes::variable(pid, name);
        let api_service = || {
            Some(SocketAddr::new(
                variable("KUBERNETES_SERVICE_HOST")?.parse().ok()?,
                variable("KUBERNETES_SERVICE_PORT")?.parse().ok()?,
            ))
        };
        let mut witness = Self {
            connection,
            idle: Vec::new(),
            addresses: Vec::new(),
            api_service: api_service(),
        };
        for socket in sockets {
            let kind = (socket.domain().ok()?, socket.r#type().ok()?);
            if witness.idle.iter().filter(|it| it.0 == kind).count() < SOCKETS_OF_A_KIND {
                witness.idle.push((kind, socket));
            }
        }
        Some(witness)
    }

    /// Its sockets must then be closed, since they keep the pod's network namespace alive.
    pub fn has_ended(&self) -> bool {
        self.connection.next_report().is_err()
    }

    pub fn take(&mut self, kind: (Domain, Type)) -> Option<Socket> {
        Some(
            self.idle
                .swap_remove(self.idle.iter().position(|it| it.0 == kind)?)
                .1,
        )
    }

    /// Disconnecting gives up the port, so the next probe is a new flow.
    pub fn give_back(&mut self, kind: (Domain, Type), socket: Socket) {
        if crate::sys::tcp_probe::make_new(&socket).is_ok() {
            self.idle.push((kind, socket));
        }
    }

    /// A pod has one address in each family.
    pub fn note_address(&mut self, address: IpAddr) {
        self.addresses
            .retain(|it| it.is_ipv6() != address.is_ipv6());
        self.addresses.push(address);
    }
}
