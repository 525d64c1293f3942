//! Builds, lists and runs the two programs of tests that need root.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Counts;
use super::tiers::{Program, Suite};
use crate::shell::{Run, cargo, workspace};
use crate::{root, tools};

/// The packages of the tests and the chores. Neither depends on the product.
pub const TOOLING: [&str; 2] = ["--package=netvitals-lab", "--package=xtask"];
/// End-to-end tests spend most of their time waiting out a hold, so many share a core.
const TESTS_PER_CORE: usize = 6;
const MAX_TESTS_AT_ONCE: usize = 32;

pub struct Programs {
    pub end_to_end: PathBuf,
    cluster: PathBuf,
}

pub struct Test {
    pub name: String,
    pub is_ignored: bool,
}

impl Programs {
    pub fn build() -> Result<Self> {
        tools::test_build()?;
        let mut command = cargo();
        command.args(["test", "--locked"]).args(TOOLING);
        let [end_to_end, cluster] = build_programs(&mut command, ["e2e", "cluster"])?;
        Ok(Self {
            end_to_end,
            cluster,
        })
    }

    fn path(&self, program: Program) -> &Path {
        match program {
            Program::EndToEnd => &self.end_to_end,
            Program::Cluster => &self.cluster,
        }
    }

    /// The name of every test, with the one suite that runs it.
    pub fn tests(&self) -> Result<Vec<(Suite, String)>> {
        let mut sorted = Vec::new();
        for program in [Program::EndToEnd, Program::Cluster] {
            let tests = list(|| Command::new(self.path(program)))?.into_iter();
            sorted.extend(tests.map(|test| (Suite::of(program, &test), test.name)));
        }
        Ok(sorted)
    }

    /// The tests of `suite` whose names hold one of `words`, or all of them if there is no word.
    pub fn select(&self, suite: Suite, words: &[String]) -> Result<Vec<String>> {
        let mut tests = self.tests()?;
        tests.retain(|(its_suite, _)| *its_suite == suite);
        ensure!(!tests.is_empty(), "`{}` has no test", suite.command());
        let is_wanted =
            |name: &String| words.is_empty() || words.iter().any(|it| name.contains(it));
        Ok(Vec::from_iter(
            tests.into_iter().map(|(_, name)| name).filter(is_wanted),
        ))
    }

    /// Runs these tests of `suite` as root, against the netvitals at `binary`.
    pub fn run(
        &self,
        suite: Suite,
        names: &[String],
        binary: &Path,
        counts: &mut Counts,
    ) -> Result<()> {
        // Given no name, the program would run every test.
        if names.is_empty() {
            return Ok(());
        }
        let threads = match suite {
            Suite::Measurements => 1,
            // Each of these starts a cluster of its own.
            Suite::LongKubelets => thread::available_parallelism()?.get(),
            _ => MAX_TESTS_AT_ONCE.min(TESTS_PER_CORE * thread::available_parallelism()?.get()),
        };
        let mut command = root::command(self.path(suite.program()));
        command
            .arg(format!("--test-threads={threads}"))
            .args(matches!(suite, Suite::Measurements | Suite::Soak).then_some("--nocapture"))
            .args(["--include-ignored", "--exact"])
            .args(names)
            .current_dir(workspace().join("tests"))
            .env("NETVITALS_BINARY", binary);
        counts.run(&mut command)
    }
}

/// Completes `cargo_test` so that it builds these integration tests, and returns their paths.
pub fn build_programs<const N: usize>(
    cargo_test: &mut Command,
    targets: [&str; N],
) -> Result<[PathBuf; N]> {
    let messages = cargo_test
        .args(targets.map(|name| format!("--test={name}")))
        .args(["--no-run", "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .read()?;
    let messages = serde_json::Deserializer::from_str(&messages).into_iter();
    let messages: Vec<Value> = messages.collect::<Result<_, _>>()?;
    let mut paths = targets.map(PathBuf::from);
    for (path, name) in paths.iter_mut().zip(targets) {
        *path = (messages.iter())
            .filter(|message| message["target"]["name"] == name)
            .find_map(|message| message["executable"].as_str())
            .with_context(|| format!("cargo built no test program called {name}"))?
            .into();
    }
    Ok(paths)
}

/// The tests of a command that takes the flags of Rust's test harness.
pub fn list(command: impl Fn() -> Command) -> Result<Vec<Test>> {
    let names = |flags: &[&str]| -> Result<BTreeSet<String>> {
        let listing = command().args(flags).read()?;
        let names = listing.lines().filter_map(|it| it.strip_suffix(": test"));
        Ok(names.map(String::from).collect())
    };
    let ignored = names(&["--list", "--ignored"])?;
    let tests = names(&["--list"])?.into_iter().map(|name| Test {
        is_ignored: ignored.contains(&name),
        name,
    });
    Ok(tests.collect())
}
