//! Whatever arrives on the witnesses' port, or stands in their list.

use crate::witness::list;
use crate::witness::wire::{self, Message};

pub fn run(input: &[u8]) {
    let _ = list::parse(&String::from_utf8_lossy(input));
    if let Some(message) = Message::parse(input) {
        assert_eq!(Message::parse(&message.header()), Some(message));
    }
    let mut datagram = input.to_vec();
    if let Some(mut answer) = wire::answer(&mut datagram, None).map(<[u8]>::to_vec) {
        assert!(answer.len() <= input.len());
        assert_eq!(wire::answer(&mut answer, None), None);
    }
}
