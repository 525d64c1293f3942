//! What can become of a pod's TCP connection.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Connected,
    Refused,
    /// The other end connected to the pod.
    Accepted,
    Unanswered,
    /// An open connection sends the same data again and again.
    Stalled,
    /// The other end sent a SYN, and does not acknowledge the answer. No policy does that.
    HalfOpen,
}

impl Outcome {
    /// Whether packets went both ways.
    pub fn is_answer(self) -> bool {
        matches!(self, Self::Connected | Self::Refused | Self::Accepted)
    }
}
