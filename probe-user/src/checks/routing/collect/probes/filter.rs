//! Classic BPF filters for raw sockets, so that other people's packets never wake us.

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use socket2::SockFilter;

/// Only a reply's headers are needed.
pub const KEPT_BYTES: usize = 128;

/// A big-endian number at an offset, and the value that it must have.
#[derive(Clone, Copy)]
pub enum Field {
    Byte(u32, u8),
    Half(u32, u16),
    Word(u32, u32),
}

/// Accepts a packet that has all the fields of one of the alternatives.
pub fn any_of<'a>(alternatives: impl IntoIterator<Item = &'a [Field]>) -> Vec<SockFilter> {
    let instruction =
        |code: u32, skip_if_false, value| SockFilter::new(code as u16, 0, skip_if_false, value);
    let mut program = Vec::new();
    for fields in alternatives {
        for (position, field) in fields.iter().enumerate() {
            let (width, offset, value) = match *field {
                Field::Byte(offset, value) => (BPF_B, offset, value.into()),
                Field::Half(offset, value) => (BPF_H, offset, value.into()),
                Field::Word(offset, value) => (BPF_W, offset, value),
            };
            let to_next_alternative = 2 * (fields.len() - position) - 1;
            program.push(instruction(BPF_LD | width | BPF_ABS, 0, offset));
            program.push(instruction(
                BPF_JMP | BPF_JEQ | BPF_K,
                to_next_alternative as u8,
                value,
            ));
        }
        program.push(instruction(BPF_RET | BPF_K, 0, KEPT_BYTES as u32));
    }
    program.push(instruction(BPF_RET | BPF_K, 0, 0));
    program
}
