//! Replays the roster of recordings up to format 3, which hold a list without details and then some
//! Nodes' details. Joining the two needs the roster, so `contract/migration` cannot do it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Roster;
use crate::base::clock::{Moment, Stamp};
use crate::roster::{Leaving, Node, Plugin};

/// These recordings hold ages instead of times, so any time can stand for the present.
const PRESENT: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    name: String,
    addresses: Vec<IpAddr>,
    is_ready: bool,
    is_windows: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    addresses: Vec<IpAddr>,
    ranges: Vec<IpNet>,
    age: Duration,
    ready_for: Option<Duration>,
    leaving: Option<Leaving>,
    plugin: Option<Plugin>,
    is_virtual: bool,
}

impl Roster {
    pub(super) fn replay_list(&mut self, rows: Vec<Row>, moment: Moment) {
        let listed = BTreeSet::from_iter(rows.iter().map(|it| &it.name));
        let names = self.members.iter().map(|it| &it.node.name);
        for name in Vec::from_iter(names.filter(|it| !listed.contains(it)).cloned()) {
            self.remove(&name);
        }
        for row in rows {
            let known = self.member(&row.name);
            let known = known.filter(|it| {
                row.addresses
                    .iter()
                    .all(|address| it.node.addresses.contains(address))
            });
            let read = known.map_or(
                Stamp {
                    moment,
                    time: PRESENT,
                },
                |it| it.read,
            );
            let mut node = known.map_or_else(
                || Node {
                    name: row.name,
                    addresses: row.addresses,
                    created: Timestamp::MIN,
                    is_windows: row.is_windows,
                    ..Node::default()
                },
                |it| it.node.clone(),
            );
            node.ready_since = (node.ready_since.or(Some(Timestamp::MIN))).filter(|_| row.is_ready);
            self.insert(node, read);
        }
        self.complete_until = Some(moment);
    }

    pub(super) fn replay_details(
        &mut self,
        name: String,
        details: Option<Details>,
        moment: Moment,
    ) {
        self.complete_until = Some(moment);
        let Some((details, known)) = details.zip(self.member(&name)) else {
            return self.remove(&name);
        };
        let before = |time: Duration| PRESENT.checked_sub(time).unwrap_or(Timestamp::MIN);
        let node = Node {
            name,
            addresses: details.addresses,
            ranges: details.ranges,
            created: before(details.age),
            ready_since: details.ready_for.map(before),
            leaving: details.leaving,
            plugin: details.plugin,
            is_virtual: details.is_virtual,
            is_windows: known.node.is_windows,
            witness: Vec::new(),
        };
        self.insert(
            node,
            Stamp {
                moment,
                time: PRESENT,
            },
        );
    }
}
