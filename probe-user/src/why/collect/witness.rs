//! Follows a packet from this node's witness, for the daemon. It needs no right to enter the pod.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use netvitals_common::WITNESS_PORT;

use super::inquiry::Inquiry;
use super::node::{Node, Source};
use super::programs::Programs;
use super::sending::{Origin, Sender};
use crate::contract::why::{Outcome, Protocol};
use crate::sys::bpf::Loader;
use crate::sys::memory;
use crate::sys::root::HostRoot;
use crate::witness::lending::Connection;
use crate::witness::wire::NodeId;

pub struct WitnessFollower {
    node_name: String,
    host_root: PathBuf,
    disabled_hooks: Vec<String>,
    /// Loaded at the first need, and attached only while a packet is followed.
    programs: Option<Programs>,
}

impl WitnessFollower {
    pub fn new(node_name: &str, host_root: &Path, disabled_hooks: &[String]) -> Self {
        Self {
            node_name: node_name.into(),
            host_root: host_root.into(),
            disabled_hooks: disabled_hooks.into(),
            programs: None,
        }
    }

    /// Where a packet from the witness with this pid to the one at `to` ended, if it was lost.
    pub fn follow(&mut self, pid: u32, to: IpAddr, protocol: Protocol) -> Result<Option<String>> {
        let mut programs = match self.programs.take() {
            Some(programs) => programs,
            None => Programs::load(&mut Loader::open(&self.disabled_hooks)?)?,
        };
        let ending = (programs.attach()).and_then(|()| self.send(&mut programs, pid, to, protocol));
        programs.detach();
        self.programs = Some(programs);
        memory::release_freed();
        ending
    }

    fn send(
        &self,
        programs: &mut Programs,
        pid: u32,
        to: IpAddr,
        protocol: Protocol,
    ) -> Result<Option<String>> {
        let node = Node::read(self.node_name.clone(), &HostRoot::open(&self.host_root)?)?;
        let client = node.client(&Source::Process(pid))?;
        let (_, sockets) = Connection::borrow_from(pid, NodeId::of(&self.node_name))?;
        let inquiry = Inquiry::new(&node, Some(&client));
        let mut sender = Sender {
            programs,
            inquiry: &inquiry,
            origin: Origin::Lent(sockets, client.address_like(to)?),
            watched: [client.pod.namespace, node.namespace],
            port: 0,
        };
        let explanation =
            inquiry.explain(sender.connect((to, WITNESS_PORT).into(), protocol, None)?);
        let is_lost = matches!(explanation.outcome, Outcome::Dropped | Outcome::Unanswered);
        Ok(is_lost.then_some(explanation.summary))
    }
}
