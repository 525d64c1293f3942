//! Keeps the copy of the kernel's tables current: by notifications, and by a new dump when those
//! are not enough.

use std::io;
use std::time::Duration;

use ipnet::IpNet;

use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::base::tables::{Change, Link, LinkKind};
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::engine::losses::Losses;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::sys::netlink::{self, Netlink};

/// The kernel never announces some changes, such as the removal of routes with their nexthop
/// object.
const REFRESH: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// If the tables change all the time, no dump may ever be consistent.
const MAX_RETRIES: u8 = 4;
/// With more routes a dump takes so long that some always change meanwhile, so it is retried only
/// once.
const MANY_ROUTES: usize = 20_000;

pub struct TableReader {
    netlink: Netlink,
    losses: Losses,
    next_snapshot: Moment,
    has_overflowed: bool,
    retries_in_a_row: u8,
    failure: Option<io::Error>,
}

impl TableReader {
    pub fn open(context: &Context) -> io::Result<Self> {
        let netlink = Netlink::subscribe()?;
        context.wakeups.when_readable(&netlink)?;
        context.losses.add("netlink", 0);
        let losses = context.losses.clone();
        Ok(Self {
            netlink,
            losses,
            next_snapshot: Moment::BOOT,
            has_overflowed: false,
            retries_in_a_row: 0,
            failure: None,
        })
    }

    /// Applies the notifications that are waiting, and tells `gone` of each device that has left.
    pub fn receive(
        &mut self,
        routing: &mut Feed<Routing>,
        now: Moment,
        mut gone: impl FnMut(Ifindex),
    ) {
        let mut is_unclear = false;
        let received = self.netlink.receive(|change| {
            let tables = &routing.observations.tables;
            // The neighbors of other devices change all the time, and mean nothing here.
            if change
                .neighbor_device()
                .is_some_and(|it| tables.vxlan(it).is_none())
            {
                return;
            }
            match change {
                Change::LinkGone { index, .. } => gone(index),
                // A VXLAN device that moves in from another namespace brings its FDB along, with no
                // notification.
                Change::Link(
                    index,
                    Link {
                        kind: LinkKind::Vxlan(_),
                        ..
                    },
                ) => {
                    is_unclear |= tables.vxlan(index).is_none();
                }
                // Routes may disappear with the address, with no notification.
                Change::AddressGone(index, IpNet::V4(_)) => {
                    is_unclear |= tables.routes.has_any_through(index);
                }
                _ => {}
            }
            routing.apply(now, Input::Change(change));
        });
        match received {
            Ok(gaps) => {
                if gaps.overflowed {
                    self.losses.add("netlink", 1);
                }
                self.has_overflowed |= gaps.overflowed;
                is_unclear |= gaps.overflowed || gaps.incomplete;
            }
            Err(error) => (self.failure, is_unclear) = (Some(error), true),
        }
        if is_unclear {
            self.next_snapshot = now;
        }
    }

    /// Returns whether a dump was taken to make up for lost notifications.
    pub fn snapshot_if_due(&mut self, routing: &mut Feed<Routing>, now: Moment) -> bool {
        if now < self.next_snapshot {
            return false;
        }
        if self.has_overflowed {
            self.netlink.discard();
        }
        let before = routing.observations.tables.sizes();
        routing.apply(now, Input::SnapshotBegan);
        match netlink::read_tables(|entry| routing.apply(now, Input::SnapshotEntry(entry))) {
            Ok(interrupted) => {
                routing.apply(now, Input::SnapshotEnded);
                let tables = &routing.observations.tables;
                // A dump can silently skip entries, as when another namespace changes the shared
                // neighbor table. So a dump that differs from our copy is checked by a second dump.
                let may_be_inconsistent = interrupted || tables.sizes() != before;
                self.losses.add("tables", tables.entries_omitted);
                let is_large = tables.routes.count() > MANY_ROUTES;
                let retries = if is_large { 1 } else { MAX_RETRIES };
                let is_retried = may_be_inconsistent && self.retries_in_a_row < retries;
                self.retries_in_a_row = if is_retried {
                    self.retries_in_a_row + 1
                } else {
                    0
                };
                self.next_snapshot = now + if is_retried { RETRY_PAUSE } else { REFRESH };
                self.failure = None;
                std::mem::take(&mut self.has_overflowed)
            }
            Err(error) => {
                self.failure = Some(error);
                false
            }
        }
    }

    pub fn read_error(&self) -> Option<String> {
        self.failure
            .as_ref()
            .map(|error| format!("cannot read the kernel's tables: {error}"))
    }
}
