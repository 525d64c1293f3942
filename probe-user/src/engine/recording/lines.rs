//! Unpacks a recording, line by line and within bounds.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;

use super::{FORMAT, Gap, Header, MAX_LINE_BYTES};
use crate::base::clock::LONGEST_SETTING;
use crate::contract::migration;

pub const NOT_A_RECORDING: &str =
    "it is not a recording of netvitals; one is made with `check --record`, and is gzip data";
/// The most that any release has put into one part.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
pub(super) const HEADER_START: &[u8] = b"{\"netvitals_recording\"";

pub(super) struct Lines<R> {
    text: Take<BufReader<MultiGzDecoder<R>>>,
    line: Vec<u8>,
    /// The format that the latest header states.
    format: u32,
    pub number: u64,
    /// True when `line` is the header of a further recording, and has yet to be read as that.
    pub is_at_header: bool,
}

/// Why a recording has no further line.
pub(super) enum Stop {
    /// The data ends as gzip should, or another recording begins.
    Ended,
    Cut,
    Damaged(io::Error),
    TooLarge,
}

impl<R: Read> Lines<R> {
    pub fn new(file: R) -> Self {
        Self {
            text: BufReader::new(MultiGzDecoder::new(file)).take(MAX_UNPACKED_BYTES),
            line: Vec::new(),
            format: FORMAT,
            number: 0,
            is_at_header: false,
        }
    }

    pub fn header(&mut self) -> Result<Header> {
        #[derive(Deserialize)]
        struct Version {
            netvitals_recording: u64,
        }
        if !std::mem::take(&mut self.is_at_header) {
            self.read().map_err(|_| anyhow!(NOT_A_RECORDING))?;
        }
        let Version {
            netvitals_recording: format,
        } = serde_json::from_slice(&self.line).map_err(|_| anyhow!(NOT_A_RECORDING))?;
        ensure!(
            format <= FORMAT.into(),
            "it has format {format}, and this netvitals reads up to {FORMAT}; use a newer one"
        );
        let header: Header =
            serde_json::from_slice(&self.line).context("its first line is damaged")?;
        ensure!(
            header.hold.max(header.boot_grace) <= LONGEST_SETTING,
            "its first line is damaged: no netvitals has such a hold or boot grace"
        );
        self.format = header.netvitals_recording;
        Ok(header)
    }

    /// The next line, in the present format.
    pub fn next(&mut self) -> Result<&[u8], Stop> {
        self.read()?;
        self.is_at_header = self.line.starts_with(HEADER_START);
        if self.is_at_header {
            return Err(Stop::Ended);
        }
        migration::recording::upgrade(self.format, &mut self.line);
        Ok(&self.line)
    }

    fn read(&mut self) -> Result<(), Stop> {
        self.line.clear();
        self.number += 1;
        let mut bounded = (&mut self.text).take(MAX_LINE_BYTES);
        match bounded.read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => Ok(()),
            Ok(_) if bounded.limit() == 0 || self.text.limit() == 0 => Err(Stop::TooLarge),
            Ok(0) => Err(Stop::Ended),
            Ok(_) => Err(Stop::Cut),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Stop::Cut),
            Err(error) => Err(Stop::Damaged(error)),
        }
    }
}

impl Stop {
    /// What this stop means, if another line was expected.
    pub fn gap(self) -> Result<Gap> {
        match self {
            Self::Ended | Self::Cut => Ok(Gap::Cut),
            Self::Damaged(error) => Ok(Gap::Unread(format!("is damaged: {error}"))),
            Self::TooLarge => bail!(
                "it unpacks to more than {} MiB, or has a line of more than {} MiB, as no recording does",
                MAX_UNPACKED_BYTES >> 20,
                MAX_LINE_BYTES >> 20
            ),
        }
    }
}
