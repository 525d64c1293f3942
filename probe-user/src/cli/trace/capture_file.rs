//! Where `--pcap` goes.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::cli::stdout;
use crate::event::DroppedPackets;
use crate::output::pcap::Capture;
use crate::text::plural;

const STDOUT: &str = "-";

pub struct CaptureFile {
    path: PathBuf,
    capture: Capture<BufWriter<File>>,
}

impl CaptureFile {
    pub fn create(path: PathBuf) -> Result<Self> {
        let start = || {
            let file = if path.as_os_str() == STDOUT {
                io::stdout().as_fd().try_clone_to_owned()?.into()
            } else {
                File::create(&path)?
            };
            ensure!(
                !file.is_terminal(),
                "it is a terminal; pipe it to tcpdump -nr -"
            );
            Capture::new(BufWriter::new(file))
        };
        let capture = start().with_context(|| format!("cannot write --pcap {}", path.display()))?;
        Ok(Self { path, capture })
    }

    pub fn is_stdout(&self) -> bool {
        self.path.as_os_str() == STDOUT
    }

    pub fn add(&mut self, time: Timestamp, dropped: &DroppedPackets) -> Result<()> {
        match self.capture.add(time, dropped) {
            Err(_) if self.is_stdout() && stdout::reader_has_left() => Ok(()),
            added => added.with_context(|| format!("cannot write --pcap {}", self.path.display())),
        }
    }

    pub fn summary(&self) -> String {
        let samples = plural(self.capture.packets, "sample");
        format!(
            "wrote {samples} of dropped packets to {}\n",
            self.path.display()
        )
    }
}
