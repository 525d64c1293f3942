//! The container runtime's answer to the CRI `Status` request, which the kubelet also sends.

use std::mem::discriminant;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::clock::{Moment, Span};

/// Where the kubelet reaches its runtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    #[serde(serialize_with = "crate::base::text::lossy")]
    pub socket: PathBuf,
    /// False for a default path, which is trusted only once a runtime has answered there.
    pub is_stated: bool,
}

/// The runtime's answer. Each text has been through `printable`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Ready,
    /// The runtime runs, but has no pod network, for this reason.
    NetworkNotReady(String),
    /// The runtime says that it cannot run containers.
    NotReady(String),
    /// The socket is gone, or nothing listens on it.
    Unreachable(String),
    /// The runtime did not answer before the timeout.
    Silent,
    /// The runtime refused us or the request, as does a healthy runtime that is too old for it.
    Refused(String),
}

/// The latest answer, and for how long the runtime has given answers of that kind.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeStatus {
    pub endpoint: Endpoint,
    pub answer: Answer,
    pub seen: Span,
    pub has_answered: bool,
}

impl RuntimeStatus {
    pub(super) fn after(
        earlier: Option<Self>,
        endpoint: Endpoint,
        answer: Answer,
        at: Moment,
    ) -> Self {
        let earlier = earlier.filter(|earlier| earlier.endpoint == endpoint);
        let has_answered = earlier.as_ref().is_some_and(|earlier| earlier.has_answered);
        let run = earlier.filter(|earlier| {
            discriminant(&earlier.answer) == discriminant(&answer)
                || !(earlier.answer.is_status() || answer.is_status())
        });
        Self {
            endpoint,
            seen: run.map_or(Span::at(at), |run| run.seen.join(Span::at(at))),
            has_answered: has_answered || answer.is_status(),
            answer,
        }
    }
}

impl Answer {
    /// Whether the runtime has reported a status, good or bad.
    pub fn is_status(&self) -> bool {
        matches!(
            self,
            Self::Ready | Self::NetworkNotReady(_) | Self::NotReady(_)
        )
    }
}
