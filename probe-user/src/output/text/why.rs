//! What `netvitals why` found: the verdict, the steps on each node, and what to do.

use std::fmt;

use super::{BAD, BOLD, DIM, DOUBTFUL, GOOD, paint};
use crate::base::text::printable;
use crate::contract::why::{Explanation, Outcome, StepKind};

/// An explanation may come from another machine, so its text is made safe once more.
const MAX_LINE: usize = 2000;

pub struct ExplanationText<'a>(pub &'a Explanation);

impl fmt::Display for ExplanationText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(explanation) = self;
        let safe = |text: &str| printable(text, MAX_LINE);
        let style = match explanation.outcome {
            Outcome::Accepted => GOOD,
            Outcome::Unknown | Outcome::NotSeen => DOUBTFUL,
            _ => BAD,
        };
        writeln!(f, "{}", paint(style, safe(&explanation.summary)))?;
        let steps = &explanation.steps;
        let width = steps.iter().map(|it| safe(&it.node).chars().count()).max();
        let width = width.unwrap_or(0);
        for (at, step) in steps.iter().enumerate() {
            let node = match at.checked_sub(1) {
                Some(before) if steps[before].node == step.node => String::new(),
                Some(_) => safe(&step.node),
                None => writeln!(f).map(|()| safe(&step.node))?,
            };
            let text = match step.kind {
                StepKind::Drop => paint(BAD, safe(&step.text)),
                _ => safe(&step.text),
            };
            writeln!(f, "{}  {text}", paint(BOLD, format_args!("{node:width$}")))?;
        }
        for note in &explanation.notes {
            writeln!(f, "{}", paint(DIM, format_args!("note: {}", safe(note))))?;
        }
        if let Some(next) = explanation
            .next
            .as_ref()
            .filter(|_| explanation.endpoints.is_empty())
        {
            writeln!(f, "{} {}", paint(BOLD, "next:"), safe(next))?;
        }
        (explanation.endpoints.iter()).try_for_each(|it| write!(f, "\n{}", ExplanationText(it)))
    }
}
