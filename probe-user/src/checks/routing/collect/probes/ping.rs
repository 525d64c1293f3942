//! A few pings to one pod that the user has asked about.

use std::io;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use super::sockets::Sockets;
use super::wire::Reply;
use crate::sys::wakeups::Wakeups;

const TRIES: u16 = 3;
const PAUSE: Duration = Duration::from_millis(20);
const PAUSES_IN_A_TRY: usize = 30;

pub fn answers_ping(address: IpAddr) -> io::Result<bool> {
    let sockets = Sockets::open(&Wakeups::new()?)?;
    let mut is_answered = false;
    for sequence in 0..TRIES {
        // A ping that cannot be sent counts as unanswered.
        let _ = sockets.send_echo((None, address), sequence, 0, false);
        for _ in 0..PAUSES_IN_A_TRY {
            sleep(PAUSE);
            sockets.receive(|reply, _| {
                is_answered |= matches!(reply, Reply::Echo { from, .. } if from == address)
            });
            if is_answered {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
