//! Follows the map in which a network plugin lists the other nodes.

use std::time::Duration;

use anyhow::Result;

use super::plugin_maps::PluginMaps;
use crate::base::clock::Moment;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::checks::routing::topology::PluginMap;
use crate::engine::settings::Settings;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::root::HostRoot;

const PAUSE: Duration = Duration::from_millis(1500);

/// Runs on its own thread, since a large map takes a second to read.
pub struct MapReader(Helper<(), Option<PluginMap>>);

impl MapReader {
    pub fn start(settings: &Settings) -> Result<Self> {
        let mut maps = PluginMaps::new(HostRoot::open(&settings.host_root)?);
        Ok(Self(
            Helper::start("maps", PAUSE, move |()| maps.read())?.asked(()),
        ))
    }

    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        if let Some((_, map)) = self
            .0
            .reply()
            .filter(|(_, it)| *it != routing.observations.listings.pinned)
        {
            routing.apply(now, Input::PluginMap(map));
        }
        self.0.ask_if_due(now, || ());
    }
}
