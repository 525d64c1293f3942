//! Makes the connection or waits for it, and reads all that is needed to explain it.

mod dns;
mod drop_events;
mod firewall;
mod inquiry;
mod node;
mod programs;
mod sending;
mod watching;
mod witness;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::dns::Resolution;
pub use self::drop_events::DropEvents;
use self::inquiry::Inquiry;
pub use self::node::{Node, Source};
use self::programs::Programs;
use self::sending::{Origin, Sender};
pub use self::watching::Watch;
pub use self::witness::WitnessFollower;
use super::destination::{Destination, Family, Host, Size};
use crate::contract::why::{Explanation, Outcome, Protocol, Step, StepKind, Subject};
use crate::sys::bpf::Loader;

/// A neighbor that does not answer is given up after 3 s, and only then is the packet dropped.
const PATIENCE: Duration = Duration::from_millis(3250);
/// How often the kernel's sightings are fetched.
const TICK: Duration = Duration::from_millis(10);

const CANNOT_ENTER: &str =
    "this is the pod's own connection, since sending from its network needs CAP_SYS_ADMIN";

/// What to send.
pub struct Probe {
    pub destination: Destination,
    pub protocol: Protocol,
    pub size: Option<Size>,
    /// Which of a name's addresses to take.
    pub family: Option<Family>,
    pub source_port: Option<u16>,
    /// Sends nothing, and follows the pod's own next connection.
    pub is_passive: bool,
}

impl Probe {
    fn subject(&self) -> Subject {
        match (self.protocol, self.size) {
            (Protocol::Tcp, Some(_)) => Subject::Data,
            (protocol, _) => Subject::opening(protocol),
        }
    }
}

/// Follows one connection from a pod on this node.
pub fn from_pod(
    node: &Node,
    source: &Source,
    probe: &Probe,
    watch: &Watch<'_>,
) -> Result<Explanation> {
    let client = node.client(source)?;
    let mut programs = attached_programs()?;
    let may_enter = client.pod.tables.is_some();
    let is_passive = probe.is_passive || !may_enter;
    let watched = [client.pod.namespace, node.namespace];
    let inquiry = Inquiry::new(node, Some(&client));
    let port = probe.source_port.unwrap_or(0);
    let mut sender = Sender {
        programs: &mut programs,
        inquiry: &inquiry,
        origin: if may_enter {
            Origin::Pod(&client.network)
        } else {
            Origin::Host
        },
        watched,
        port,
    };
    let step = |text| Step {
        node: node.name.clone(),
        kind: StepKind::Name,
        text,
    };
    let (address, naming) = match &probe.destination.host {
        Host::Address(address) => (*address, None),
        Host::Pod(name) => {
            let address = node.address_of(name, &client.families(probe.family))?;
            (address, Some(format!("{name} is {address}")))
        }
        Host::Name(name) => match dns::resolve(name, &client, probe.family, &mut sender)? {
            Resolution::Found(address, how) => {
                (address, Some(format!("{name} is {address}, {how}")))
            }
            Resolution::Denied { summary, next } => {
                return Ok(Explanation {
                    steps: vec![step(summary.clone())],
                    next: Some(next),
                    ..Explanation::new(Outcome::Unresolved, summary)
                });
            }
            Resolution::Lost(attempt) if !may_enter => bail!(
                "cannot look up {name}: {} does not answer the host, and asking from the pod's network needs CAP_SYS_ADMIN; give an address",
                attempt.destination
            ),
            Resolution::Lost(attempt) => {
                let mut lost = inquiry.explain(attempt);
                lost.summary = format!("DNS gives no answer for {name}: {}", lost.summary);
                return Ok(lost);
            }
        },
    };
    let destination = SocketAddr::new(address, probe.destination.port);
    let attempt = match is_passive {
        true => {
            let from = (client.address_like(address)?, port);
            watch.attempt(
                &mut programs,
                &inquiry,
                from.into(),
                destination,
                probe.subject(),
                &watched,
            )?
        }
        false => sender.connect(destination, probe.protocol, probe.size)?,
    };
    let mut explanation = inquiry.explain(attempt);
    explanation.steps.splice(..0, naming.map(step));
    (explanation.notes).extend((is_passive && !probe.is_passive).then(|| CANNOT_ENTER.into()));
    Ok(with_overflow(explanation, &programs))
}

/// Follows a connection that comes from another node. A port of 0 in `from` stands for any.
pub fn arriving(
    node: &Node,
    from: SocketAddr,
    probe: &Probe,
    watch: &Watch<'_>,
) -> Result<Explanation> {
    let address: IpAddr = match &probe.destination.host {
        Host::Address(address) => *address,
        Host::Pod(name) => node.address_of(name, &[Family::of(from.ip())])?,
        Host::Name(_) => bail!("with --arriving-from, give the destination as an address or a pod"),
    };
    if Family::of(address) != Family::of(from.ip()) {
        bail!(
            "{} and {address} are of different address families",
            from.ip()
        );
    }
    let mut programs = attached_programs()?;
    let destination = SocketAddr::new(address, probe.destination.port);
    let inquiry = Inquiry::new(node, None);
    let attempt = watch.attempt(
        &mut programs,
        &inquiry,
        from,
        destination,
        probe.subject(),
        &[node.namespace],
    )?;
    Ok(with_overflow(inquiry.explain(attempt), &programs))
}

fn attached_programs() -> Result<Programs> {
    let attach = || {
        let mut programs = Programs::load(&mut Loader::open(&[])?)?;
        programs.attach().map(|()| programs)
    };
    attach().context("cannot load kernel programs")
}

fn with_overflow(mut explanation: Explanation, programs: &Programs) -> Explanation {
    if programs.lost() > 0 {
        (explanation.notes)
            .push("the connection had too many packets, so steps may be missing".into());
    }
    explanation
}
