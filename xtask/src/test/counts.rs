//! Adds up the closing lines of several test programs.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub passed: u32,
    pub failed: u32,
}

impl Counts {
    /// Prints each line of `output` after `prefix`, shows it to `watch`, and counts the tests.
    pub fn relay(output: impl Read, prefix: &str, mut watch: impl FnMut(&str)) -> io::Result<Self> {
        let mut total = Self::default();
        for line in BufReader::new(output).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            println!("{prefix}{line}");
            watch(&line);
            total += Self::of(&line).unwrap_or_default();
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
        })
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} passed, {} failed", self.passed, self.failed)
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
                failed: 1
            })
        );
        assert_eq!(Counts::of("test lab::one ... ok"), None);
    }
}
