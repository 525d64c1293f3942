//! Adds up the closing lines of several test programs, and keeps why tests failed.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::AddAssign;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// How much is kept of each panic: its place, and the start of its message.
const LINES_PER_PANIC: usize = 14;
const MAX_PANIC_LINES: usize = 20 * LINES_PER_PANIC;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub passed: u32,
    pub failed: u32,
    /// Repeated at the end, where a CI log's tail shows them.
    panics: Vec<String>,
}

impl Counts {
    /// Runs a program of tests, prints its output, and adds its tests to these counts.
    pub fn run(&mut self, tests: &mut Command) -> Result<()> {
        let child = tests.stdout(Stdio::piped()).spawn();
        let mut child = child.context("cannot start the tests")?;
        *self += Self::relay(child.stdout.take().expect("stdout is piped"), "", |_| ())?;
        let status = child.wait()?;
        ensure!(status.success(), "the tests ended with {status}");
        Ok(())
    }

    /// Prints each line of `output` after `prefix`, shows it to `watch`, and counts the tests.
    pub fn relay(output: impl Read, prefix: &str, mut watch: impl FnMut(&str)) -> io::Result<Self> {
        let (mut total, mut lines_to_keep) = (Self::default(), 0);
        for line in BufReader::new(output).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            println!("{prefix}{line}");
            watch(&line);
            total += Self::of(&line).unwrap_or_default();
            if line.starts_with("thread '") && line.contains(" panicked at ") {
                lines_to_keep = LINES_PER_PANIC;
            }
            if lines_to_keep > 0 && total.panics.len() < MAX_PANIC_LINES {
                lines_to_keep -= 1;
                total.panics.push(format!("{prefix}{line}"));
            }
        }
        Ok(total)
    }

    fn of(line: &str) -> Option<Self> {
        let (_, figures) = line.strip_prefix("test result: ")?.split_once(". ")?;
        let figure = |name| {
            let mut figures = figures.split("; ");
            figures.find_map(|figure| figure.strip_suffix(name)?.parse().ok())
        };
        Some(Self {
            passed: figure(" passed")?,
            failed: figure(" failed")?,
            panics: Vec::new(),
        })
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.panics.extend(other.panics);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} passed, {} failed", self.passed, self.failed)?;
        (self.panics.iter()).try_for_each(|line| write!(formatter, "\n{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_closing_lines_count() {
        let line =
            "test result: FAILED. 12 passed; 1 failed; 4 ignored; 0 measured; 0 filtered out";
        assert_eq!(
            Counts::of(line),
            Some(Counts {
                passed: 12,
                failed: 1,
                panics: Vec::new(),
            })
        );
        assert_eq!(Counts::of("test lab::one ... ok"), None);
    }

    #[test]
    fn the_total_ends_with_why_a_test_failed() {
        let panic = "thread 'lab::one' (7) panicked at lab.rs:3:5:\ngave up waiting";
        let log = "a line of the daemon's log\n".repeat(50);
        let output = format!("{panic}\n{log}test result: FAILED. 0 passed; 1 failed; 0 ignored");
        let total = Counts::relay(output.as_bytes(), "", |_| ())
            .unwrap()
            .to_string();
        assert!(total.starts_with(&format!("0 passed, 1 failed\n{panic}")));
        assert_eq!(total.lines().count(), 1 + LINES_PER_PANIC);
    }
}
