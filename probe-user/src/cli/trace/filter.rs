//! Which events `trace` shows.

use std::net::IpAddr;

use clap::Args;

use crate::contract::event::{Kind, What};

/// An event must pass each filter that is given.
#[derive(Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these kinds of event [default: all; as text, syscalls only inside their CNI call]
    #[arg(
        long,
        env = "NETVITALS_KIND",
        value_name = "KINDS",
        value_delimiter = ','
    )]
    kind: Vec<Kind>,

    /// Only events about this address: another host's, its tunnel's or a pod's
    #[arg(long, env = "NETVITALS_PEER", value_name = "ADDRESS")]
    peer: Option<IpAddr>,

    /// Only CNI calls and drops of pods whose NAMESPACE/NAME holds this text; or, for an address, its drops
    #[arg(long, env = "NETVITALS_POD", value_name = "POD")]
    pod: Option<String>,

    /// Only connects and drops on this port
    #[arg(long, env = "NETVITALS_PORT", value_name = "PORT", value_parser = port)]
    port: Option<Port>,
}

#[derive(Clone, Copy)]
enum Port {
    Any,
    Only(u16),
}

/// Ignores `tcp://…`: Kubernetes sets `NETVITALS_PORT` to that in every pod of a namespace that has
/// a Service named netvitals.
fn port(text: &str) -> Result<Port, &'static str> {
    match text.parse() {
        Ok(port @ 1..) => Ok(Port::Only(port)),
        _ if text.starts_with("tcp://") => Ok(Port::Any),
        _ => Err("write a number from 1 to 65535"),
    }
}

impl Filter {
    pub fn allows(&self, kind: Kind) -> bool {
        self.kind.is_empty() || self.names(kind)
    }

    pub fn names(&self, kind: Kind) -> bool {
        self.kind.contains(&kind)
    }

    /// Whether the event is about the wanted peer, pod and port, whatever its kind.
    pub fn concerns(&self, what: &What) -> bool {
        let is_about = |address: IpAddr| what.addresses().contains(&Some(address.to_canonical()));
        let is_pod = |wanted: &String| match wanted.parse() {
            Ok(address) => is_about(address),
            Err(_) => pods(what).iter().flatten().any(|pod| pod.contains(wanted)),
        };
        let has_port = match self.port {
            Some(Port::Only(port)) => ports(what).contains(&Some(port)),
            Some(Port::Any) | None => true,
        };
        has_port && self.peer.is_none_or(is_about) && self.pod.as_ref().is_none_or(is_pod)
    }
}

fn pods(what: &What) -> [Option<&str>; 2] {
    match what {
        What::Drop(dropped) => {
            [&dropped.source_pod, &dropped.destination_pod].map(Option::as_deref)
        }
        _ => [what.pod(), None],
    }
}

fn ports(what: &What) -> [Option<u16>; 2] {
    match what {
        What::Drop(dropped) => [dropped.source_port, dropped.destination_port],
        What::Connect(connect) => [Some(connect.endpoint.port()), None],
        What::Vxlan(_) | What::Miss(_) | What::Cni(_) | What::Syscall(_) => [None; 2],
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::contract::event::samples;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        filter: Filter,
    }

    fn passed(flags: &str) -> Vec<Kind> {
        let Command { filter } = Command::parse_from(format!("trace {flags}").split(' '));
        let events = samples::all().into_iter().map(|event| event.what);
        let passes = |what: &What| filter.concerns(what) && filter.allows(what.kind());
        let mut kinds: Vec<_> = events.filter(passes).map(|what| what.kind()).collect();
        kinds.sort();
        kinds.dedup();
        kinds
    }

    #[test]
    fn each_filter_passes_only_matching_events() {
        use Kind::*;
        assert_eq!(passed("--kind miss,drop"), [Miss, Drop]);
        assert_eq!(passed("--peer 10.0.0.2"), [Vxlan, Miss, Drop, Connect]);
        assert_eq!(passed("--peer ::ffff:10.0.0.2 --port 2379"), [Connect]);
        assert_eq!(passed("--peer 10.0.0.99"), []);
        assert_eq!(passed("--pod shop/web"), [Cni, Syscall]);
        assert_eq!(passed("--pod 10.244.2.7"), [Drop]);
        assert_eq!(passed("--port 8080"), [Drop]);
    }

    #[test]
    fn a_kubernetes_service_variable_is_not_a_port_filter() {
        assert_eq!(passed("--port tcp://10.96.0.9:19480").len(), 6);
    }
}
