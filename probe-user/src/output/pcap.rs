//! The headers of dropped packets, as a pcapng file.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::opt_common::CommonOption;

use crate::base::text::plural;
use crate::contract::event::DroppedPackets;

/// tcpdump refuses a packet that is longer than its interface's limit.
const SNAP_LENGTH: u32 = 65535;

pub struct Capture<W: Write> {
    writer: PcapNgWriter<W>,
    pub packets: u64,
}

impl<W: Write> Capture<W> {
    pub fn new(file: W) -> Result<Self> {
        let mut writer = PcapNgWriter::new(file)?;
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::RAW, SNAP_LENGTH))?;
        writer.get_mut().flush()?;
        Ok(Self { writer, packets: 0 })
    }

    /// Adds the sample of `dropped`. The file is whole after each packet, in case we are killed.
    pub fn add(&mut self, time: Timestamp, dropped: &DroppedPackets) -> Result<()> {
        if dropped.headers.is_empty() {
            return Ok(());
        }
        let DroppedPackets {
            reason,
            count,
            packet,
            direction,
            ..
        } = dropped;
        let packets = plural(*count, &format!("{packet} packet"));
        let comment = format!("{reason}: a sample of {packets} ({direction})");
        let comment = CommonOption::Comment(comment.into());
        self.writer.write_pcapng_block(EnhancedPacketBlock {
            interface_id: 0,
            timestamp: time.as_duration().try_into().unwrap_or_default(),
            original_len: dropped.length.max(dropped.headers.len().try_into()?),
            data: dropped.headers.as_slice().into(),
            options: vec![EnhancedPacketOption::Common(comment)],
        })?;
        self.packets += 1;
        Ok(self.writer.get_mut().flush()?)
    }
}
