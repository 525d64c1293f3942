//! The report, which `/findings` and `check --output json` print, and the table of causes.
//!
//! Users rely on its fields: add, and never rename. No code may search its sentences.

mod cause;
mod effect;
mod facts;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::ops::{Index, IndexMut};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

pub use self::cause::Cause;
pub(crate) use self::effect::{Effect, Loss};
pub(crate) use self::facts::Subject;
pub use self::facts::{Facts, WaitingPods};

pub(crate) const SCHEMA: u32 = 1;
/// Raise it when a reader must be able to tell that a report predates a new field.
pub(crate) const REVISION: u32 = 1;

/// The health of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of this format. Fields are added without raising it.
    pub schema: u32,
    /// Tells which fields the writer knew. Reports from before `peers` and `waiting_pods` have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub node: String,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub checks: PerCheck<State>,
    pub details: PerCheck<Detail>,
    pub findings: Vec<Finding>,
    /// For each cause, how many findings are left out of `findings` to bound its size.
    pub omitted: BTreeMap<Cause, usize>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    Routing,
    Setup,
    Etcd,
    Services,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// There is evidence of health, and no finding.
    Ok,
    /// Something is lost while the rest works.
    Degraded,
    /// The node should get no pods.
    Failed,
    /// There is no evidence either way.
    #[default]
    Unknown,
}

/// Where a fault is to be fixed.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Locus {
    Local,
    Peer,
    Path,
}

/// One fault, under its root cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub check: Check,
    pub cause: Cause,
    /// The thing to fix: a peer's underlay address, a device, `address:port`, a plugin or a path.
    pub subject: String,
    pub locus: Locus,
    /// When the first evidence was seen.
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub summary: String,
    pub evidence: Vec<String>,
    pub next: String,
    #[serde(flatten)]
    pub facts: Facts,
}

/// The reasons for a check's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Detail {
    pub summary: String,
    /// Whether anything is seen to work, even if other things fail.
    pub seen_working: bool,
    /// What this check does not cover on this node.
    pub notes: Vec<String>,
    /// Why the check cannot see all that it should. If there is a reason, it is never `ok`.
    pub blind: Vec<String>,
    /// Whether findings are withheld because the node has just started.
    pub in_boot_grace: bool,
    /// Whether the check has not yet had time to find a fault that began before it did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_starting: bool,
    /// A suspected fault that is not a finding yet. If there is one, `check` does not exit 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspicion: Option<String>,
    /// For `routing`: how many peers it judges, or else how many are routed around the tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<usize>,
    /// For `setup`: the pods that wait for a network, with or without a finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_pods: Option<WaitingPods>,
    /// For `routing`: the network plugin's agent, if it is not running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_agent: Option<String>,
    /// For `routing`: the median of the latest round trips to other nodes' witnesses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trip_microseconds: Option<u32>,
    /// While `in_boot_grace`: until when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub boot_grace_ends: Option<Timestamp>,
}

/// A reason why the lack of a finding does not prove health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt<'a> {
    Blind(&'a str),
    BootGrace,
    Suspicion(&'a str),
    Starting,
}

impl Detail {
    /// The reasons not to trust the check's state, the weightiest first.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = Doubt<'_>> {
        let doubts = [
            self.blind.first().map(|reason| Doubt::Blind(reason)),
            self.in_boot_grace.then_some(Doubt::BootGrace),
            self.suspicion.as_deref().map(Doubt::Suspicion),
            self.is_starting.then_some(Doubt::Starting),
        ];
        doubts.into_iter().flatten()
    }

    /// Says that findings are withheld, and until when.
    pub(crate) fn boot_grace(&self) -> String {
        let end = (self.boot_grace_ends).map(|it| it.strftime(" until %T UTC").to_string());
        format!(
            "has just started, and withholds findings{}",
            end.unwrap_or_default()
        )
    }

    /// Whether both have the same kinds of doubt, and agree on whether pods wait.
    pub(crate) fn has_same_doubts<'a>(&'a self, other: &'a Self) -> bool {
        let kinds = |detail: &'a Self| detail.doubts().map(|it| discriminant(&it));
        kinds(self).eq(kinds(other)) && self.waiting_pods.is_some() == other.waiting_pods.is_some()
    }
}

impl Check {
    /// How the names of this check's Node condition and Kubernetes Events begin.
    #[cfg(feature = "kubernetes")]
    pub(crate) fn topic(self) -> &'static str {
        match self {
            Self::Routing => "OverlayRouting",
            Self::Setup => "PodNetworkSetup",
            Self::Etcd => "Etcd",
            Self::Services => "Services",
        }
    }
}

impl Finding {
    /// Takes the subject of `other`, with the fields that describe it.
    pub(crate) fn take_subject_of(&mut self, other: &Self) {
        self.subject.clone_from(&other.subject);
        self.facts.address = other.facts.address;
        self.facts.port = other.facts.port;
        self.facts.range = other.facts.range;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "T: Deserialize<'de> + Default"))]
#[schemars(bound = "T: JsonSchema + Serialize + Default")]
pub struct PerCheck<T> {
    pub routing: T,
    pub setup: T,
    pub etcd: T,
    /// Reports of 0.1.0 lack it.
    #[serde(default)]
    pub services: T,
}

impl<T> PerCheck<T> {
    pub(crate) fn from_fn(mut value: impl FnMut(Check) -> T) -> Self {
        Self {
            routing: value(Check::Routing),
            setup: value(Check::Setup),
            etcd: value(Check::Etcd),
            services: value(Check::Services),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Check, &T)> {
        Check::VARIANTS.iter().map(|&check| (check, &self[check]))
    }
}

impl<T> Index<Check> for PerCheck<T> {
    type Output = T;

    fn index(&self, check: Check) -> &T {
        match check {
            Check::Routing => &self.routing,
            Check::Setup => &self.setup,
            Check::Etcd => &self.etcd,
            Check::Services => &self.services,
        }
    }
}

impl<T> IndexMut<Check> for PerCheck<T> {
    fn index_mut(&mut self, check: Check) -> &mut T {
        match check {
            Check::Routing => &mut self.routing,
            Check::Setup => &mut self.setup,
            Check::Etcd => &mut self.etcd,
            Check::Services => &mut self.services,
        }
    }
}

#[cfg(test)]
pub(crate) mod samples;
