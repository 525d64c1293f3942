//! Turns an attempt into its explanation, with what the node's tables and rules add.

use std::cell::RefCell;
use std::io;

use super::node::{Client, Node};
use super::{firewall, programs};
use crate::contract::why::Explanation;
use crate::why::drops::{DropCause, DroppingRule, Hook, narrow_down};
use crate::why::ending::Ending;
use crate::why::journey::{Attempt, Journey, Reply};
use crate::why::scene::Scene;
use crate::why::verdict::{self, Netfilter};

pub struct Inquiry<'a> {
    node: &'a Node,
    client: Option<&'a Client>,
    /// The suspected rules, with their counters just after the first drop.
    earlier: RefCell<Vec<DroppingRule>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(node: &'a Node, client: Option<&'a Client>) -> Self {
        Self {
            node,
            client,
            earlier: RefCell::default(),
        }
    }

    /// Call it at the first drop. TCP sends again, and the counter that then moves names the rule.
    pub fn read_counters(&self, so_far: &Attempt) {
        let mut attempt = so_far.clone();
        let scene = self.scene_of(&mut attempt);
        let journey = Journey::of(&attempt, &scene);
        (self.earlier).replace(suspects(&journey, &mut Ending::of(&journey)).unwrap_or_default());
    }

    pub fn explain(&self, mut attempt: Attempt) -> Explanation {
        let scene = self.scene_of(&mut attempt);
        let journey = Journey::of(&attempt, &scene);
        let mut ending = Ending::of(&journey);
        let (suspects, service) = (suspects(&journey, &mut ending), firewall::service(&journey));
        let trouble = suspects.as_ref().err().or(service.as_ref().err());
        let trouble = trouble.map(|it| format!("cannot read netfilter's rules: {it}"));
        let netfilter = Netfilter {
            suspects: narrow_down(suspects.unwrap_or_default(), &self.earlier.borrow()),
            service: service.unwrap_or_default(),
        };
        let mut explanation = verdict::explain(&journey, &ending, &netfilter);
        explanation.notes.extend(trouble);
        explanation
    }

    fn scene_of(&self, attempt: &mut Attempt) -> Scene {
        if attempt.reply != Some(Reply::Answered) {
            programs::name_functions(&mut attempt.sightings);
        }
        self.node.scene(self.client, attempt)
    }
}

/// Where the kernel says nothing at all of a drop, a rule that must drop the packet there is its cause.
fn suspects(journey: &Journey<'_>, ending: &mut Ending<'_>) -> io::Result<Vec<DroppingRule>> {
    let Ending::Dropped(seen, cause) = ending else {
        return Ok(Vec::new());
    };
    match (&*cause, seen.drop()) {
        (DropCause::Netfilter(hook), _) => firewall::suspects(journey, seen, *hook),
        (DropCause::Other(None), Some(drop)) => {
            let hook = Hook::of(seen, drop);
            let mut rules = firewall::suspects(journey, seen, hook)?;
            rules.retain(|it| it.is_certain);
            if !rules.is_empty() {
                *cause = DropCause::Netfilter(hook);
            }
            Ok(rules)
        }
        _ => Ok(Vec::new()),
    }
}
