//! `--record`, for the commands that take it.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracing::warn;

use super::evidence_file::{self, is_stdout};
use super::monitor::Monitor;
use super::{doctor, stderr};
use crate::base::clock::Stamp;
use crate::base::text::printable;
use crate::checks;
use crate::contract::reading::merge_reports::DaemonReport;
use crate::engine::recording::retention::{Kept, least_needed};
use crate::engine::recording::{Header, Recorder};
use crate::engine::settings::Settings;
use crate::sys::{bpf, memory};

/// Together with FILE and FILE.previous, these make eight parts of 16 MiB.
const NUMBERED_FILES: usize = 6;
const VARIABLE: &str = "NETVITALS_RECORD";

#[derive(Args)]
pub struct RecordFlag {
    /// Also write every input to this file, for `netvitals replay`; older ones stay beside it, in 128 MiB; - is stdout
    #[arg(long, env = VARIABLE, value_name = "FILE")]
    record: Option<PathBuf>,
}

pub struct Recording {
    path: PathBuf,
    recorder: Recorder,
}

impl RecordFlag {
    pub fn takes_stdout(&self) -> bool {
        self.record.as_deref().is_some_and(is_stdout)
    }

    /// False if the flag is set only in the environment, as it is for a shell in the daemon's container.
    pub fn is_on_the_command_line(&self) -> bool {
        let inherited = std::env::var_os(VARIABLE).map(PathBuf::from);
        self.record.is_some() && self.record != inherited
    }

    pub fn start_monitor(&self, settings: Settings) -> Result<(Monitor, Option<Recording>)> {
        let Some(path) = self.record.clone() else {
            return Ok((Monitor::start(settings, None)?, None));
        };
        // This comes first, so that a run that cannot work moves no older recording aside.
        bpf::rights::require_essential().context("cannot load kernel programs")?;
        let failure = || format!("cannot write --record {}", path.display());
        let file = create(&path).with_context(failure)?;
        ensure!(
            !file.is_terminal(),
            "{}: it is a terminal; redirect it to a file, and leave -t out of kubectl exec",
            failure()
        );
        // A stream stays open, so that its reader sees no end between two parts.
        let stream = evidence_file::on_disk(&path)
            .is_none()
            .then(|| file.try_clone());
        let (stream, next) = (stream.transpose()?, path.clone());
        let open_next = move || {
            stream
                .as_ref()
                .map_or_else(|| create(&next), File::try_clone)
        };
        let header = Header::new(&settings, bpf::release())?;
        let recorder = Recorder::start(file, open_next, header, checks::recorded())?;
        let host_root = settings.host_root.clone();
        let monitor = Monitor::start_recording(settings, None, Some(recorder.clone()))?;
        recorder.add_doctor(&doctor::examine(&host_root, Ok(&monitor))?);
        // The examination has parsed the kernel's BTF again.
        memory::release_freed();
        Ok((monitor, Some(Recording { path, recorder })))
    }
}

impl Recording {
    /// Ends the recording as [`Recorder::end`] does, and warns if the file is incomplete.
    pub fn finish<T>(
        &self,
        daemon: Option<DaemonReport>,
        last: impl FnOnce(Stamp) -> T,
        timeout: Duration,
    ) -> T {
        let outcome = self.recorder.end(daemon, last);
        if let Err(reason) = self.recorder.wait(timeout) {
            let line = format!(
                "the recording {} is not whole: {reason}",
                self.path.display()
            );
            stderr::remark(format!("netvitals: {}", printable(line, 4000)));
        }
        outcome
    }
}

/// Opens the file for a recording, or for its next part.
fn create(path: &Path) -> io::Result<File> {
    let created = evidence_file::create(path, 0o600)?;
    if let Some(instead) = created.instead {
        let (path, instead) = (path.display(), instead.display());
        let line = format!("another process writes {path}, so this one records to {instead}");
        stderr::remark(format!("netvitals: {}", printable(line, 4000)));
    }
    if let Some(path) = evidence_file::on_disk(path)
        && let Err(error) = remove_surplus(&path)
    {
        warn!(
            "cannot remove an older recording beside {}: {error}",
            path.display()
        );
    }
    Ok(created.file)
}

fn remove_surplus(path: &Path) -> io::Result<()> {
    let mut older = Vec::from_iter(evidence_file::older(path)?.into_iter().filter_map(Kept::at));
    while older.len() > NUMBERED_FILES {
        fs::remove_file(older.remove(least_needed(&older)).path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::recording::tests::run_with;

    /// Each run is its length and the subject of its finding. Returns those that are still there.
    fn kept_of(runs: &[(u64, Option<&str>)]) -> Vec<usize> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.rec");
        let bystander = folder.path().join("node.rec.1");
        fs::write(&bystander, "notes").unwrap();
        let mut contents = Vec::new();
        for &(seconds, subject) in runs {
            run_with(create(&path).unwrap(), seconds, subject);
            contents.push(fs::read(&path).unwrap());
        }
        assert_eq!(fs::read_to_string(bystander).unwrap(), "notes");
        let files = fs::read_dir(folder.path()).unwrap();
        let files = Vec::from_iter(files.map(|it| fs::read(it.unwrap().path()).unwrap()));
        assert_eq!(files.len(), 3 + NUMBERED_FILES);
        (0..runs.len())
            .filter(|&at| files.contains(&contents[at]))
            .collect()
    }

    #[test]
    fn a_crash_loop_spares_each_fault_and_the_long_run_before_it() {
        let before = [(2, Some("a")), (500, None)];
        let kept = kept_of(&[&before[..], &[(3, None); 30]].concat());
        assert!(
            kept.starts_with(&[0, 1]) && kept.ends_with(&[30, 31]),
            "{kept:?}"
        );
    }

    #[test]
    fn a_crash_loop_during_a_fault_spares_its_beginning_and_other_faults() {
        let before = [(2, Some("a")), (500, Some("b"))];
        let kept = kept_of(&[&before[..], &[(3, Some("b")); 30]].concat());
        assert!(kept.starts_with(&[0, 1]), "{kept:?}");
    }

    #[test]
    fn of_more_faults_than_there_is_room_for_the_newest_stay() {
        let subjects = Vec::from_iter((0..12).map(|it| it.to_string()));
        let runs = Vec::from_iter(subjects.iter().map(|it| (3, Some(&it[..]))));
        assert_eq!(kept_of(&runs), Vec::from_iter(4..12));
    }
}
