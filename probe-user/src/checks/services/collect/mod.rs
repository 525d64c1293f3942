//! All of the `services` check's I/O: follows pods' connections, sends probes, and reads the rules and
//! conntrack when something looks wrong.
//!
//! This folder gives no verdict, and changes the state only by applying an [`Input`].

mod cilium;
mod connects;
mod flows;
mod ipvs;
mod kubelet;
mod leads;
mod metrics;
mod netfilter;
mod probes;
mod query;
mod survey;
mod witness;

use anyhow::Result;
use prometheus_client::registry::Registry;

use self::connects::ConnectReader;
use self::flows::FlowReader;
use self::leads::LeadReader;
use self::metrics::Metrics;
use self::probes::Prober;
use self::survey::Surveyor;
use super::state::{Input, Services};
use crate::base::clock::Moment;
use crate::contract::report::{Check, State};
use crate::engine::watch::feed::Feed;
use crate::engine::watch::{Context, Watch};
use crate::sys::bpf::Loader;
use crate::sys::{outcomes, route_lookup};

pub struct ServicesWatch {
    context: Context,
    services: Feed<Services>,
    surveyor: Surveyor,
    connects: Option<ConnectReader>,
    flows: FlowReader,
    leads: LeadReader,
    prober: Option<Prober>,
    metrics: Metrics,
}

impl ServicesWatch {
    pub fn start(context: &Context, _: &mut Loader, registry: &mut Registry) -> Result<Self> {
        let settings = &context.settings;
        Ok(Self {
            services: Feed::new(context),
            surveyor: Surveyor::start(settings)?,
            connects: (context.pod_sockets.as_ref()).map(|it| ConnectReader::new(it.reader())),
            flows: FlowReader::start(settings.purpose)?,
            leads: LeadReader::start(settings)?,
            prober: settings
                .active
                .then(|| Prober::start(context))
                .transpose()?,
            metrics: Metrics::register(registry),
            context: context.clone(),
        })
    }

    /// Whether a pod's or a probe's last attempt at some destination has failed.
    pub fn has_failures(&self) -> bool {
        let all = self.services.destinations.values().map(|it| &it.overall);
        (all.flat_map(|it| [&it.pods, &it.host])).any(|it| it.lost().is_some())
    }

    fn follow_other_checks(&mut self, now: Moment) {
        let board = &self.context.events.board;
        let mut trouble = board.trouble();
        // An API server ends when its etcd does.
        if board.state(Check::Etcd) == State::Failed {
            let addresses = self.services.kubelet.api_server.iter().map(|it| it.ip());
            let local = addresses.filter(|it| route_lookup::is_local(*it));
            trouble.ranges.extend(local.map(ipnet::IpNet::from));
        }
        if trouble != self.services.trouble {
            self.services.apply(now, Input::Trouble(trouble));
        }
    }
}

impl Watch for ServicesWatch {
    const CHECK: Check = Check::Services;

    fn collect(&mut self, _: Moment) -> Option<Moment> {
        (self.prober.as_mut()?).receive(&mut self.services, &self.metrics)
    }

    fn assess(&mut self, now: Moment) {
        self.surveyor.follow(&mut self.services, now);
        self.follow_other_checks(now);
        let witness = self
            .prober
            .as_ref()
            .map_or(&[][..], Prober::witness_addresses);
        let mut blind = self.context.hooks.blindness(&[outcomes::HOOK]);
        if let Some(connects) = &mut self.connects
            && let Err(error) = connects.read(&mut self.services, witness, now)
        {
            blind.push(format!("cannot follow pods' connections: {error}"));
        }
        self.flows.follow(&mut self.services, witness, now);
        self.leads.follow(&mut self.services, now);
        if blind != self.services.blind {
            self.services.apply(now, Input::Blind(blind));
        }
        self.services.assess(now);
        self.metrics.follow(&self.services);
        if let Some(prober) = &mut self.prober {
            prober.begin_round(&mut self.services, &self.surveyor.domain, now);
        }
    }
}
