//! Where routing's symptoms explain what else fails, so that one fault stays one finding.

use ipnet::IpNet;

use super::Diagnosis;
use crate::checks::routing::state::Observations;
use crate::contract::peers::Health;
use crate::contract::report::{Cause, Subject};
use crate::engine::assessment::Trouble;

/// With more ranges than this, the trouble is everywhere.
const MAX_RANGES: usize = 256;

pub fn trouble(observations: &Observations, diagnosis: &Diagnosis) -> Trouble {
    let mut trouble = Trouble::default();
    if diagnosis.assessment.symptoms.is_empty() {
        return trouble;
    }
    for symptom in &diagnosis.assessment.symptoms {
        match (symptom.cause, &symptom.subject) {
            (Cause::MasqueradeMissing, _) => trouble.is_on_the_way_out = true,
            (_, Subject::Range(range)) => trouble.ranges.push(*range),
            (_, Subject::Named(_)) => trouble.is_everywhere = true,
            (_, subject) => trouble.ranges.extend(subject.host().map(IpNet::from)),
        }
    }
    for (overlay, verdicts) in observations.overlays.values().zip(diagnosis.peers.values()) {
        let paths = overlay.paths.iter().zip(verdicts);
        let lost = paths.filter(|(_, (health, _))| *health == Health::Lost);
        (trouble.ranges).extend(lost.flat_map(|(path, _)| &path.node.ranges));
    }
    let witnesses = observations
        .witnesses
        .peers
        .iter()
        .zip(&diagnosis.witnesses);
    let lost = witnesses.filter(|(_, (health, _))| *health == Health::Lost);
    (trouble.ranges).extend(lost.map(|(it, _)| observations.own.range_like_ours(it.address())));
    if trouble.ranges.len() > MAX_RANGES {
        (trouble.is_everywhere, trouble.ranges) = (true, Vec::new());
    }
    trouble
}
