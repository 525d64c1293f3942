//! Plain data that every layer shares: time, addresses, text, and a copy of the kernel's tables.
//!
//! It imports nothing else of this crate, and does no I/O except to read the clock.

pub mod clock;
pub mod errno;
pub mod net;
pub mod object_name;
pub mod outcome;
pub mod plugins;
pub mod samples;
#[cfg(test)]
mod seeded;
pub mod tables;
pub mod text;

#[cfg(test)]
pub use self::seeded::seeded;
