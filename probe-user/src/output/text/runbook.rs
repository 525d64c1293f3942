//! The runbook's Markdown, formatted for a terminal.

use std::fmt::{self, Display};

use strum::VariantArray;

use super::{BOLD, paint};
use crate::contract::report::{Cause, Check};

const WIDTH: usize = 79;
/// Stands for the spaces inside a command while lines are broken, so that it can be copied whole.
const GLUE: &str = "\u{a0}";

pub struct RunbookEntry(pub Cause);

/// Causes, each under its check.
pub struct CauseList<'a>(pub &'a [Cause]);

impl Display for RunbookEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({})", paint(BOLD, self.0), self.0.check())?;
        for paragraph in self.0.runbook().split("\n\n") {
            writeln!(f)?;
            let headed = paragraph.strip_prefix("**");
            let body = match headed.and_then(|rest| rest.split_once(".**")) {
                Some((heading, body)) => {
                    writeln!(f, "{}", paint(BOLD, heading))?;
                    body.trim_start()
                }
                None => paragraph,
            };
            if body.starts_with("```") || body.starts_with('|') {
                for line in body.lines().filter(|line| !line.starts_with("```")) {
                    writeln!(f, "    {line}")?;
                }
            } else {
                for item in body.replace("\n- ", "\n\n- ").split("\n\n") {
                    writeln!(f, "{}", indented(item))?;
                }
            }
        }
        Ok(())
    }
}

impl Display for CauseList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &check in Check::VARIANTS {
            let causes = self.0.iter().filter(|it| it.check() == check);
            let names: Vec<&str> = causes.map(Into::into).collect();
            if !names.is_empty() {
                writeln!(f, "{}\n{}", paint(BOLD, check), indented(&names.join(" ")))?;
            }
        }
        writeln!(f, "\nFor one of them: netvitals explain CAUSE")
    }
}

fn indented(prose: &str) -> String {
    let prose = prose.split_whitespace().collect::<Vec<_>>().join(" ");
    let spans = prose.split('`').zip([" ", GLUE].into_iter().cycle());
    let spans: Vec<_> = spans
        .map(|(span, space)| span.replace(' ', space))
        .collect();
    let options = textwrap::Options::new(WIDTH)
        .initial_indent("  ")
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&spans.join("`"), options).replace(GLUE, " ")
}
