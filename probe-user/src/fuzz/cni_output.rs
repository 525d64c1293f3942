//! What a plugin prints, in writes that the byte 0xff separates.

use crate::checks::setup::state::Output;

pub fn run(bytes: &[u8]) {
    let mut output = Output::default();
    bytes
        .split(|&byte| byte == 0xff)
        .for_each(|write| output.push(write));
    output.code();
    if let Some(message) = output.message() {
        assert!(!message.contains(char::is_control) && message.chars().count() < 1000);
    }
}
