//! The file that `--pcap` writes.

use std::fs::File;
use std::io::{BufWriter, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::base::text::plural;
use crate::cli::evidence_file::{self, EvidenceFile};
use crate::cli::stdout;
use crate::contract::event::DroppedPackets;
use crate::output::pcap::Capture;

pub struct CaptureFile {
    path: PathBuf,
    capture: Capture<BufWriter<File>>,
}

impl CaptureFile {
    pub fn create(path: PathBuf) -> Result<Self> {
        let start = || {
            let EvidenceFile { file, instead } = evidence_file::create(&path, 0o666)?;
            ensure!(
                !file.is_terminal(),
                "it is a terminal; pipe it to tcpdump -nr -"
            );
            Ok(Self {
                path: instead.unwrap_or_else(|| path.clone()),
                capture: Capture::new(BufWriter::new(file))?,
            })
        };
        start().with_context(|| format!("cannot write --pcap {}", path.display()))
    }

    pub fn is_stdout(&self) -> bool {
        evidence_file::is_stdout(&self.path)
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
