//! Follows the cluster's Nodes.

use anyhow::Result;

use crate::clock::Moment;
use crate::step::Routing;
use crate::watch::Context;
use crate::watch::feed::Feed;

pub struct RosterReader;

impl RosterReader {
    pub fn start(_context: &Context) -> Result<Self> {
        Ok(Self)
    }

    pub fn follow(&mut self, _routing: &mut Feed<Routing>, _now: Moment) {}
}
