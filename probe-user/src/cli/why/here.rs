//! `why` on this node.

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Flags, WATCHING};
use crate::base::text::{printable, roughly};
use crate::cli::exec_session::{ExecSession, LONGEST_SESSION};
use crate::cli::stderr;
use crate::contract::why::{Explanation, Protocol};
use crate::sys::root::HostRoot;
use crate::why::collect::{self, Node, Probe, Source, Watch};

pub fn explain(flags: &Flags) -> Result<Explanation> {
    if let Some(session) = ExecSession::find() {
        session.end_with_client(Some(LONGEST_SESSION))?;
    }
    let folder = &flags.host.host_root;
    let root = HostRoot::open(folder)
        .with_context(|| format!("cannot open --host-root {}", folder.display()))?;
    let name = printable(flags.host.node_name(), 253);
    let node = Node::read(name, &root)?;
    let probe = Probe {
        destination: flags.destination.clone(),
        protocol: if flags.udp {
            Protocol::Udp
        } else {
            Protocol::Tcp
        },
        size: flags.size,
        family: flags.family,
        source_port: flags.source_port,
        is_passive: flags.passive,
    };
    let watch = Watch {
        limit: flags.wait,
        announce: &|| {
            let (to, limit) = (&flags.destination, roughly(flags.wait));
            stderr::remark(format_args!("{WATCHING} to {to}, for up to {limit}"));
        },
        is_called_off: &|| flags.until_input && has_input(),
    };
    let source = (flags.pod.clone().map(Source::Pod)).or(flags.pid.map(Source::Process));
    match (source, flags.arriving_from) {
        (Some(source), _) => collect::from_pod(&node, &source, &probe, &watch),
        (None, from) => collect::arriving(&node, from.context("name a pod")?, &probe, &watch),
    }
}

fn has_input() -> bool {
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
