//! `--record`, for the commands that take it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{doctor, stderr};
use crate::clock::Stamp;
use crate::monitor::Monitor;
use crate::recording::{Header, Recorder};
use crate::report::merge::DaemonReport;
use crate::settings::{Purpose, Settings};
use crate::text::printable;
use crate::{kernel, memory};

#[derive(Args)]
pub struct RecordFlag {
    /// Also write every input to this file, up to 64 MiB, for `netvitals replay`; - is stdout
    #[arg(long, env = "NETVITALS_RECORD", value_name = "FILE")]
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

    pub fn start_monitor(&self, settings: Settings) -> Result<(Monitor, Option<Recording>)> {
        let Some(path) = self.record.clone() else {
            return Ok((Monitor::start(settings, None)?, None));
        };
        // Before the file is touched, so that a run that cannot work replaces no recording.
        kernel::rights::require_essential().context("cannot load kernel programs")?;
        let file = create(&path, settings.purpose)
            .with_context(|| format!("cannot write --record {}", path.display()))?;
        let recorder = Recorder::start(file, &Header::new(&settings, kernel::release())?)?;
        let host_root = settings.host_root.clone();
        let monitor = Monitor::start_recording(settings, None, Some(recorder.clone()))?;
        recorder.add_doctor(&doctor::examine(&host_root, Ok(&monitor))?);
        // The examination has parsed the kernel's BTF again.
        memory::release_freed();
        Ok((monitor, Some(Recording { path, recorder })))
    }
}

impl Recording {
    /// Ends it as [`Recorder::end`] does, and says so if the file is not whole.
    pub fn finish<T>(
        &self,
        daemon: Option<DaemonReport>,
        last: impl FnOnce(Stamp) -> T,
        patience: Duration,
    ) -> T {
        let outcome = self.recorder.end(daemon, last);
        if let Err(reason) = self.recorder.wait(patience) {
            let line = format!(
                "the recording {} is not whole: {reason}",
                self.path.display()
            );
            stderr::remark(format!("netvitals: {}", printable(line, 4000)));
        }
        outcome
    }
}

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn create(path: &Path, purpose: Purpose) -> Result<File> {
    let file = if is_stdout(path) {
        io::stdout().as_fd().try_clone_to_owned()?.into()
    } else {
        // A daemon that is restarted must not erase what led up to that.
        if purpose == Purpose::Serve && path.symlink_metadata().is_ok_and(|it| it.is_file()) {
            fs::rename(path, path.with_added_extension("previous"))?;
        }
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(path)?
    };
    ensure!(
        !file.is_terminal(),
        "it is a terminal; redirect it to a file, and leave -t out of kubectl exec"
    );
    Ok(file)
}
