//! Puts the packet programs on devices: by TCX, or by tracepoints before Linux 6.6.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType};
use tracing::warn;

use crate::kernel::loader::briefly;
use crate::kernel::{Loader, Object};
use crate::net::Ifindex;

const CLASSIFIERS: [(&str, TcAttachType); 2] = [
    ("vxlan_egress", TcAttachType::Egress),
    ("vxlan_ingress", TcAttachType::Ingress),
];
const TRACEPOINTS: [&str; 2] = ["net_dev_start_xmit", "netif_receive_skb"];

pub enum Attachment {
    Tcx(BTreeMap<Ifindex, Vec<SchedClassifierLink>>),
    /// These fire on every device of the machine, so they are on only while one is watched.
    Tracepoints {
        devices: BTreeSet<Ifindex>,
        links: Vec<BtfTracePointLink>,
    },
}

fn classifier<'a>(object: &'a mut Object, name: &str) -> Result<&'a mut SchedClassifier> {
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
            match CLASSIFIERS
                .iter()
                .try_for_each(|(name, _)| classifier(object, name)?.load().map_err(briefly))
            {
                Ok(()) => return Ok(Self::Tcx(BTreeMap::new())),
                Err(error) => warn!(
                    "counting packets with tracepoints, which cost more, since TCX failed: {error:#}"
                ),
            }
        }
        TRACEPOINTS
            .iter()
            .try_for_each(|name| loader.prepare(object, name))?;
        Ok(Self::Tracepoints {
            devices: BTreeSet::new(),
            links: Vec::new(),
        })
    }

    pub fn attach(&mut self, object: &mut Object, index: Ifindex, device: &str) -> Result<()> {
        match self {
            Self::Tcx(links) if !links.contains_key(&index) => {
                let attach = |&(name, way): &(&str, _)| {
                    let program = classifier(object, name)?;
                    let link = program.attach_with_options(
                        device,
                        way,
                        TcAttachOptions::TcxOrder(LinkOrder::first()),
                    );
                    Ok(program
                        .take_link(link.with_context(|| format!("cannot attach to {device}"))?)?)
                };
                links.insert(
                    index,
                    CLASSIFIERS.iter().map(attach).collect::<Result<_>>()?,
                );
            }
            Self::Tcx(_) => {}
            Self::Tracepoints { devices, links } => {
                devices.insert(index);
                for name in &TRACEPOINTS[links.len()..] {
                    let program = object.tracepoint(name)?;
                    let link = program.attach()?;
                    links.push(program.take_link(link)?);
                }
            }
        }
        Ok(())
    }

    pub fn detach(&mut self, index: Ifindex) {
        match self {
            Self::Tcx(links) => drop(links.remove(&index)),
            Self::Tracepoints { devices, links } => {
                if devices.remove(&index) && devices.is_empty() {
                    links.clear();
                }
            }
        }
    }
}
