//! Follows flannel's subnet file and the network plugins' agents.

use std::time::Duration;

use anyhow::Result;

use super::flannel::{Flannel, PluginReading};
use crate::base::clock::Moment;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::engine::settings::Settings;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::root::HostRoot;

const PAUSE: Duration = Duration::from_millis(1500);

/// Runs on its own thread, since reading a host file may hang.
pub struct PluginReader {
    helper: Helper<bool, PluginReading>,
    /// Why no host file can be read.
    pub blindness: Option<String>,
}

impl PluginReader {
    pub fn start(settings: &Settings) -> Result<Self> {
        let root = HostRoot::open(&settings.host_root)?;
        let blindness = root.blindness();
        let mut flannel = Flannel::new(root, &settings.cni.flanneld_names);
        let read = move |wants_agents| flannel.read(wants_agents);
        let helper = Helper::start("plugin", PAUSE, read)?.asked(true);
        Ok(Self { helper, blindness })
    }

    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        if let Some((_, PluginReading { lease, agents })) = self.helper.reply() {
            if lease != routing.observations.flannel {
                routing.apply(now, Input::Flannel(lease));
            }
            if agents != routing.observations.agents {
                routing.apply(now, Input::Agents(agents));
            }
        }
        self.helper
            .ask_if_due(now, || routing.observations.may_be_calico());
    }
}
