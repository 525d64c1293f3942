//! Enough of an assembler for a small classifier, so that the lab needs no compiler for BPF.

use std::collections::HashMap;
use std::os::fd::AsRawFd;

use self::Register::*;
use super::Map;

/// `R0` is a helper's result and `R1` to `R5` are its arguments. The others outlive a call.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    Packet,
    Entry,
    Stack = 10,
}

enum Helper {
    MapLookup = 1,
    StoreBytes = 9,
    SetTunnelKey = 21,
    Redirect = 23,
    LoadBytes = 26,
}

/// For little-endian machines.
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: HashMap<&'static str, usize>,
    jumps: Vec<(usize, &'static str)>,
}

/// Places on the stack.
const DESTINATION: i16 = -8;
const KEY: i16 = -32;
const TUNNEL_KEY: i16 = -64;

impl Assembler {
    /// Starts a program that passes all but IPv4, and notes each packet's destination.
    /// The labels `pass` and `drop` are there to jump to.
    pub fn for_ipv4() -> Self {
        const PROTOCOL_FIELD: i16 = 16;
        const DESTINATION_IN_FRAME: i32 = 14 + 16;
        let mut program = Self::default();
        program
            .copy(Packet, R1)
            .load(R0, Packet, PROTOCOL_FIELD)
            .jump_unless(R0, 0x0800_u16.to_be().into(), "pass")
            .set(R2, DESTINATION_IN_FRAME)
            .point(R3, Stack, DESTINATION)
            .set(R4, 4)
            .call(Helper::LoadBytes)
            .jump_unless(R0, 0, "drop");
        program
    }

    /// Looks up `key` with the packet's destination written into it at the offset `at`. Leaves the
    /// value in [`Entry`], or jumps to `absent`.
    pub fn look_up(&mut self, map: &Map, key: &[u8], at: i16, absent: &'static str) -> &mut Self {
        self.put(KEY, key)
            .load(R0, Stack, DESTINATION)
            .emit(0x63, Stack, R0, KEY + at, 0)
            // The source 1 marks a descriptor, and the load takes two instructions.
            .emit(0x18, R1, R1, 0, map.0.as_raw_fd())
            .emit(0, R0, R0, 0, 0)
            .point(R2, Stack, KEY)
            .call(Helper::MapLookup)
            .jump_if(R0, 0, absent)
            .copy(Entry, R0)
    }

    /// Addresses the packet's tunnel to the host whose IPv4 address is in `R0`.
    pub fn set_tunnel(&mut self, vni: u32) -> &mut Self {
        const ZERO_CHECKSUM: i32 = 2;
        let mut key = [0; 28];
        key[..4].copy_from_slice(&vni.to_ne_bytes());
        key[21] = 64; // The TTL.
        self.put(TUNNEL_KEY, &key)
            // This helper takes the address in the machine's byte order.
            .emit(0xdc, R0, R0, 0, 32)
            .emit(0x63, Stack, R0, TUNNEL_KEY + 4, 0)
            .copy(R1, Packet)
            .point(R2, Stack, TUNNEL_KEY)
            .set(R3, key.len() as i32)
            .set(R4, ZERO_CHECKSUM)
            .call(Helper::SetTunnelKey)
    }

    /// Writes the MAC that lies at the offset `at` of [`Entry`] as the frame's destination.
    pub fn set_destination_mac(&mut self, at: i16) -> &mut Self {
        self.copy(R1, Packet)
            .set(R2, 0)
            .point(R3, Entry, at)
            .set(R4, 6)
            .set(R5, 0)
            .call(Helper::StoreBytes)
    }

    /// Sends the packet out of the link whose index is in `R1`, and ends.
    pub fn redirect(&mut self) -> &mut Self {
        self.set(R2, 0).call(Helper::Redirect).exit()
    }

    pub fn set(&mut self, register: Register, value: i32) -> &mut Self {
        self.emit(0xb7, register, R0, 0, value)
    }

    /// Loads 32 bits.
    pub fn load(&mut self, register: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(0x61, register, base, offset, 0)
    }

    pub fn jump(&mut self, label: &'static str) -> &mut Self {
        self.branch(0x05, R0, 0, label)
    }

    pub fn jump_if(&mut self, register: Register, value: i32, label: &'static str) -> &mut Self {
        self.branch(0x15, register, value, label)
    }

    pub fn jump_unless(&mut self, register: Register, value: i32, to: &'static str) -> &mut Self {
        self.branch(0x55, register, value, to)
    }

    pub fn label(&mut self, name: &'static str) -> &mut Self {
        self.labels.insert(name, self.code.len());
        self
    }

    /// A program that runs off its end passes the packet.
    pub(super) fn finish(mut self) -> Vec<Instruction> {
        self.label("pass").set(R0, 0).exit();
        self.label("drop").set(R0, 2).exit();
        for (at, label) in self.jumps {
            self.code[at].offset = (self.labels[label] - at - 1) as i16;
        }
        self.code
    }

    fn put(&mut self, place: i16, bytes: &[u8]) -> &mut Self {
        for (place, word) in (place..).step_by(4).zip(bytes.as_chunks().0) {
            self.emit(0x62, Stack, R0, place, i32::from_ne_bytes(*word));
        }
        self
    }

    fn copy(&mut self, register: Register, from: Register) -> &mut Self {
        self.emit(0xbf, register, from, 0, 0)
    }

    fn point(&mut self, register: Register, base: Register, offset: i16) -> &mut Self {
        self.copy(register, base)
            .emit(0x07, register, R0, 0, offset.into())
    }

    fn call(&mut self, helper: Helper) -> &mut Self {
        self.emit(0x85, R0, R0, 0, helper as i32)
    }

    fn exit(&mut self) -> &mut Self {
        self.emit(0x95, R0, R0, 0, 0)
    }

    fn branch(&mut self, code: u8, register: Register, value: i32, to: &'static str) -> &mut Self {
        self.jumps.push((self.code.len(), to));
        self.emit(code, register, R0, 0, value)
    }

    fn emit(
        &mut self,
        code: u8,
        to: Register,
        from: Register,
        offset: i16,
        value: i32,
    ) -> &mut Self {
        self.code.push(Instruction {
            code,
            registers: (from as u8) << 4 | to as u8,
            offset,
            immediate: value,
        });
        self
    }
}
