//! Waits for a connection that someone else makes.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::inquiry::Inquiry;
use super::programs::Programs;
use super::{PATIENCE, TICK};
use crate::contract::why::Subject;
use crate::why::journey::{Attempt, answers};
use crate::why::sighting::{Namespace, Sighting};

/// The time for an answer to get through the node, or to be dropped.
const ANSWERS_WAY: Duration = Duration::from_millis(100);

pub struct Watch<'a> {
    /// How long to wait for the first packet.
    pub limit: Duration,
    /// Called once nothing can be missed any more.
    pub announce: &'a dyn Fn(),
    pub is_called_off: &'a dyn Fn() -> bool,
}

impl Watch<'_> {
    /// The connection is awaited in the first of the namespaces that are `watched`.
    pub(super) fn attempt(
        &self,
        programs: &mut Programs,
        inquiry: &Inquiry<'_>,
        client: SocketAddr,
        destination: SocketAddr,
        subject: Subject,
        watched: &[Namespace],
    ) -> Result<Attempt> {
        programs.await_in(watched[0])?;
        programs.follow(subject.protocol(), client, destination)?;
        (self.announce)();
        let (mut attempt, mut is_counted) = (Attempt::new(subject, destination), false);
        let mut wait = |limit, is_over: &dyn Fn(&[Sighting]) -> bool| {
            let began = Instant::now();
            loop {
                let is_last_look = began.elapsed() >= limit || (self.is_called_off)();
                programs.fetch(&mut attempt.sightings);
                // The client may have used its port for a DNS query first.
                let is_other = |it: &&Sighting| it.packet.destination != destination;
                let others = attempt.sightings.iter().take_while(is_other).count();
                attempt.sightings.drain(..others);
                if is_last_look || is_over(&attempt.sightings) {
                    return began.elapsed();
                }
                if attempt.has_drop() && !std::mem::replace(&mut is_counted, true) {
                    inquiry.read_counters(&attempt);
                }
                thread::sleep(TICK);
            }
        };
        let is_here = |it: &&Sighting| watched.contains(&it.namespace);
        let request =
            |all: &[Sighting]| Some(all.iter().filter(is_here).find(|it| subject.is(it))?.packet);
        wait(self.limit, &|all| request(all).is_some());
        let took = wait(PATIENCE, &|all| {
            request(all)
                .is_none_or(|request| all.iter().filter(is_here).any(|it| answers(it, &request)))
        });
        wait(ANSWERS_WAY, &|_| false);
        Ok(Attempt { took, ..attempt })
    }
}
