//! Attaches the packet programs to devices: by TCX, or as the filter of a packet socket.
//!
//! Before Linux 6.6 a tc filter would be cheaper than a packet socket, for which the kernel copies
//! each outgoing packet. But a filter would outlive a daemon that is killed.

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Context, Result};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{
    LinkOrder, Program, ProgramError, SchedClassifier, SocketFilter, TcAttachType,
};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::base::net::{Ifindex, MacAddress, link_address};
use crate::sys::bpf::loader::shorten_load_error;
use crate::sys::bpf::{Loader, Object};

const CLASSIFIERS: [(&str, TcAttachType); 2] = [
    ("vxlan_egress", TcAttachType::Egress),
    ("vxlan_ingress", TcAttachType::Ingress),
];
const FILTER: &str = "packet_socket";

#[derive(Default)]
pub struct Attachment {
    has_tcx: bool,
    /// The devices to watch, with their names.
    devices: BTreeMap<Ifindex, String>,
    links: BTreeMap<Ifindex, Vec<SchedClassifierLink>>,
    /// The sockets' filter accepts no packet, so they are never read.
    sockets: BTreeMap<Ifindex, Socket>,
}

impl Attachment {
    /// Loads the programs that this kernel supports.
    pub fn prepare(loader: &Loader, object: &mut Object) -> Result<Self> {
        loader.ensure_enabled("vxlan")?;
        let offers_tcx = loader.ensure_enabled("tcx").is_ok()
            && (loader.types().answer("bpf_attach_type::BPF_TCX_INGRESS")).is_ok();
        let has_tcx = offers_tcx
            && (CLASSIFIERS.iter())
                .try_for_each(|(name, _)| {
                    (program::<SchedClassifier>(object, name)?.load()).map_err(shorten_load_error)
                })
                .inspect_err(|error| {
                    warn!("watching packets with a packet socket, which costs more, since TCX failed: {error:#}");
                })
                .is_ok();
        if !has_tcx {
            loader.ensure_enabled(FILTER)?;
            (program::<SocketFilter>(object, FILTER)?.load()).map_err(shorten_load_error)?;
            packet_socket()?;
        }
        Ok(Self {
            has_tcx,
            ..Self::default()
        })
    }

    pub fn add(&mut self, index: Ifindex, name: &str) {
        self.devices.insert(index, name.into());
    }

    pub fn remove(&mut self, index: Ifindex) {
        self.devices.remove(&index);
        self.links.remove(&index);
        // Closing a packet socket waits for every CPU, which would delay the answers to probes.
        if let Some(socket) = self.sockets.remove(&index) {
            let _ = thread::Builder::new().spawn(move || drop(socket));
        }
    }

    /// Attaches to each device that has no hook yet. One failure does not stop the rest.
    pub fn update(&mut self, object: &mut Object) -> Result<()> {
        let attach = |(&index, name): (&Ifindex, &String)| {
            if self.has_tcx && !self.links.contains_key(&index) {
                self.links.insert(index, attach_tcx(object, name)?);
            } else if !self.has_tcx && !self.sockets.contains_key(&index) {
                self.sockets
                    .insert(index, attach_socket(object, index, name)?);
            }
            Ok(())
        };
        self.devices.iter().map(attach).fold(Ok(()), Result::and)
    }
}

fn program<'a, P>(object: &'a mut Object, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(object
        .ebpf
        .program_mut(name)
        .with_context(|| format!("no program {name}"))?
        .try_into()?)
}

fn attach_tcx(object: &mut Object, device: &str) -> Result<Vec<SchedClassifierLink>> {
    let attach = |&(name, way): &(&str, _)| {
        let program = program::<SchedClassifier>(object, name)?;
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        let link = program.attach_with_options(device, way, first);
        Ok(program.take_link(link.with_context(|| format!("cannot attach to {device}"))?)?)
    };
    CLASSIFIERS.iter().map(attach).collect()
}

/// A packet socket without a protocol receives nothing until it is bound.
fn packet_socket() -> Result<Socket> {
    Socket::new(Domain::PACKET, Type::RAW, None)
        .context("cannot open a packet socket, which takes CAP_NET_RAW")
}

fn attach_socket(object: &mut Object, index: Ifindex, device: &str) -> Result<Socket> {
    let socket = packet_socket()?;
    program::<SocketFilter>(object, FILTER)?.attach(&socket)?;
    let everything = link_address(index, libc::ETH_P_ALL as u16, MacAddress::ZERO);
    (socket.bind(&everything)).with_context(|| format!("cannot attach to {device}"))?;
    Ok(socket)
}
