//! `netvitals why`: follows one connection, on this node or through the API server on any.

#[cfg_attr(not(feature = "kubernetes"), path = "no_cluster.rs")]
mod cluster;
#[cfg(target_os = "linux")]
mod here;

use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Args};

use super::flags::{Format, HostFlags, port, positive_duration};
use super::fleet::cluster::ClusterFlags;
use super::{NO_VERDICT, stdout};
use crate::base::object_name::ObjectName;
use crate::contract::why::{Explanation, Outcome};
use crate::output::text::ExplanationText;
use crate::why::destination::{Destination, Family, Size};

pub const EXAMPLES: &str = "\
Examples:
  kubectl netvitals why shop/cart db:5432           from a laptop, on both nodes
  netvitals why shop/cart db:5432                   as root on the pod's node
  netvitals why --pid 4711 10.244.4.9:8080 --size   from any process, with a full-size packet
  netvitals why shop/cart 10.96.0.10:53 --udp

Exit status: 0 the connection was accepted, 1 it was not, 2 could not tell.";

/// How the line begins that says on stderr that nothing can be missed any more.
const WATCHING: &str = "waiting for a connection";

#[derive(Args)]
#[command(allow_missing_positional = true)]
#[command(group(ArgGroup::new("client").required(true).args(["pod", "pid", "arriving_from"])))]
pub struct Flags {
    /// The pod that connects
    #[arg(value_name = "NAMESPACE/POD")]
    pod: Option<ObjectName>,

    /// ADDRESS:PORT, NAME:PORT or NAMESPACE/POD:PORT; a name is looked up as the pod would
    destination: Destination,

    /// Connect from this process's network, in place of a pod's
    #[arg(
        long,
        env = "NETVITALS_PID",
        value_name = "PID",
        conflicts_with = "cluster"
    )]
    pid: Option<u32>,

    /// Send an empty UDP datagram, in place of a TCP SYN
    #[arg(long, env = "NETVITALS_UDP", value_parser = BoolishValueParser::new())]
    udp: bool,

    /// Follow a packet of this many bytes, or else a full-size one; the application gets its zeros
    #[arg(long, env = "NETVITALS_SIZE", value_name = "BYTES", num_args = 0..=1, default_missing_value = "full")]
    size: Option<Size>,

    /// Which of a name's or a pod's addresses to take [default: ipv4, if there is one]
    #[arg(long, env = "NETVITALS_FAMILY")]
    family: Option<Family>,

    /// Connect from this port [default: a free one]
    #[arg(long, env = "NETVITALS_SOURCE_PORT", value_name = "PORT", value_parser = port)]
    source_port: Option<u16>,

    /// Send nothing, and follow the pod's own next connection to the destination
    #[arg(long, env = "NETVITALS_PASSIVE", value_parser = BoolishValueParser::new())]
    passive: bool,

    /// Send nothing, and follow the next connection that comes to this node from there
    #[arg(long, env = "NETVITALS_ARRIVING_FROM", value_name = "ADDRESS[:PORT]", value_parser = client, conflicts_with = "cluster")]
    arriving_from: Option<SocketAddr>,

    /// How long to wait for a connection that netvitals does not make itself
    #[arg(long, env = "NETVITALS_WAIT", value_name = "TIME", value_parser = positive_duration, default_value = "30s")]
    wait: Duration,

    /// Stop waiting once standard input has a line, or is closed
    #[arg(long, env = "NETVITALS_UNTIL_INPUT", value_parser = BoolishValueParser::new(), hide = true)]
    until_input: bool,

    /// The form of the result
    #[arg(long, short, env = "NETVITALS_OUTPUT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    host: HostFlags,

    /// Run in netvitals' pods on the nodes at both ends, as `kubectl netvitals why` does
    #[arg(long, env = "NETVITALS_CLUSTER", value_parser = BoolishValueParser::new(), help_heading = "The cluster")]
    cluster: bool,

    /// Try each endpoint of the Service, in place of the one that it picks
    #[arg(long, env = "NETVITALS_EACH_ENDPOINT", value_parser = BoolishValueParser::new(), requires = "cluster", help_heading = "The cluster")]
    each_endpoint: bool,

    #[command(flatten)]
    access: ClusterFlags,
}

/// The port is 0 if none is given.
fn client(text: &str) -> Result<SocketAddr, &'static str> {
    let client = (text.parse()).or_else(|_| text.parse().map(|it: IpAddr| SocketAddr::new(it, 0)));
    let client = client.map_err(|_| "give an IP address, with or without a port")?;
    Ok(SocketAddr::new(client.ip().to_canonical(), client.port()))
}

pub fn run(flags: Flags) -> Result<ExitCode> {
    let explanation = explain(&flags)?;
    match flags.output {
        Format::Text => stdout::print(ExplanationText(&explanation))?,
        Format::Json => stdout::print_json(&explanation)?,
    }
    Ok(match explanation.outcome {
        Outcome::Accepted => ExitCode::SUCCESS,
        Outcome::Unknown | Outcome::NotSeen => NO_VERDICT.into(),
        _ => ExitCode::FAILURE,
    })
}

fn explain(flags: &Flags) -> Result<Explanation> {
    #[cfg(target_os = "linux")]
    if !flags.cluster {
        return here::explain(flags);
    }
    cluster::explain(flags)
}
