//! Puts the packet programs on devices: by TCX, or before Linux 6.6 as a packet socket's filter.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{
    LinkOrder, Program, ProgramError, SchedClassifier, SocketFilter, TcAttachType,
};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::kernel::loader::briefly;
use crate::kernel::{Loader, Object};
use crate::net::{Ifindex, MacAddress, link_address};

const CLASSIFIERS: [(&str, TcAttachType); 2] = [
    ("vxlan_egress", TcAttachType::Egress),
    ("vxlan_ingress", TcAttachType::Ingress),
];
const FILTER: &str = "packet_socket";
/// What `--disable-hooks` knew it as in an earlier release.
const FORMER_NAMES: [&str; 2] = ["net_dev_start_xmit", "netif_receive_skb"];

pub enum Attachment {
    Tcx(BTreeMap<Ifindex, Vec<SchedClassifierLink>>),
    /// Their filter keeps nothing, so they are never read.
    Sockets(BTreeMap<Ifindex, Socket>),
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

impl Attachment {
    /// Has the kernel verify the programs that suit it.
    pub fn prepare(loader: &Loader, object: &mut Object) -> Result<Self> {
        loader.permit("vxlan")?;
        if loader.permit("tcx").is_ok()
            && loader
                .types()
                .answer("bpf_attach_type::BPF_TCX_INGRESS")
                .is_ok()
        {
            match CLASSIFIERS.iter().try_for_each(|(name, _)| {
                (program::<SchedClassifier>(object, name)?.load()).map_err(briefly)
            }) {
                Ok(()) => return Ok(Self::Tcx(BTreeMap::new())),
                Err(error) => warn!(
                    "watching packets with a packet socket, which costs more, since TCX failed: {error:#}"
                ),
            }
        }
        (FORMER_NAMES.iter().chain([&FILTER])).try_for_each(|name| loader.permit(name))?;
        (program::<SocketFilter>(object, FILTER)?.load()).map_err(briefly)?;
        Ok(Self::Sockets(BTreeMap::new()))
    }

    pub fn attach(&mut self, object: &mut Object, index: Ifindex, device: &str) -> Result<()> {
        let failure = || format!("cannot attach to {device}");
        match self {
            Self::Tcx(links) if !links.contains_key(&index) => {
                let attach = |&(name, way): &(&str, _)| {
                    let program = program::<SchedClassifier>(object, name)?;
                    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
                    let link = program.attach_with_options(device, way, first);
                    Ok(program.take_link(link.with_context(failure)?)?)
                };
                links.insert(
                    index,
                    CLASSIFIERS.iter().map(attach).collect::<Result<_>>()?,
                );
            }
            Self::Sockets(sockets) if !sockets.contains_key(&index) => {
                // With no protocol it gets nothing until it is bound, and by then it has its filter.
                let socket = Socket::new(Domain::PACKET, Type::RAW, None)
                    .context("cannot open a packet socket, which takes CAP_NET_RAW")?;
                program::<SocketFilter>(object, FILTER)?.attach(&socket)?;
                let everything = link_address(index, libc::ETH_P_ALL as u16, MacAddress::ZERO);
                socket.bind(&everything).with_context(failure)?;
                sockets.insert(index, socket);
            }
            Self::Tcx(_) | Self::Sockets(_) => {}
        }
        Ok(())
    }

    pub fn detach(&mut self, index: Ifindex) {
        match self {
            Self::Tcx(links) => drop(links.remove(&index)),
            Self::Sockets(sockets) => drop(sockets.remove(&index)),
        }
    }

    /// The kernel copies each outgoing packet for a socket before its filter runs, and that copy is
    /// most of the cost. So a socket that skims does without them all.
    pub fn skim(&self, is_on: bool) -> io::Result<()> {
        match self {
            Self::Tcx(_) => Ok(()),
            Self::Sockets(sockets) => {
                (sockets.values()).try_for_each(|it| ignore_outgoing(it, is_on))
            }
        }
    }
}

fn ignore_outgoing(socket: &Socket, is_on: bool) -> io::Result<()> {
    let value = libc::c_int::from(is_on);
    // SAFETY: the value is an int of that length, which outlives the call.
    let outcome = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_IGNORE_OUTGOING,
            (&raw const value).cast(),
            size_of_val(&value) as u32,
        )
    };
    match outcome {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
