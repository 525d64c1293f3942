//! `--since` and `--until`.

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::flags::duration;
use crate::contract::history::window::Window;

#[derive(Args)]
pub struct WindowFlags {
    /// Leave out what ended before this: 2h for two hours ago, or a time in UTC, as "2026-03-01 04:00"
    #[arg(long, env = "NETVITALS_SINCE", value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,

    /// Leave out what began after this
    #[arg(long, env = "NETVITALS_UNTIL", value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
}

impl WindowFlags {
    pub fn window(&self) -> Result<Window> {
        let Self { since, until } = *self;
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since <= until),
            "--since is later than --until"
        );
        Ok(Window { since, until })
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let in_utc = || {
        let time: DateTime = text.trim_end_matches("UTC").trim_end().parse().ok()?;
        Offset::UTC.to_timestamp(time).ok()
    };
    let ago = || {
        let length = duration(text.trim_end_matches("ago")).ok()?;
        Timestamp::now().checked_sub(length).ok()
    };
    (text.parse().ok().or_else(in_utc).or_else(ago))
        .ok_or("write how long ago, as 2h, or a date and a time in UTC, as \"2026-03-01 04:00\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_typed_or_copied_from_the_output() {
        let wanted: Timestamp = "2026-03-01T04:00:00Z".parse().unwrap();
        for text in [
            "2026-03-01 04:00",
            " 2026-03-01 04:00:00 UTC\n",
            "2026-03-01T04:00:00Z",
            "2026-03-01T05:00:00+01:00",
        ] {
            assert_eq!(time(text), Ok(wanted), "{text}");
        }
        for text in ["2h", "2 hours ago", "120m"] {
            let age = -time(text).unwrap().duration_since(Timestamp::now());
            assert_eq!(age.as_mins(), 120, "{text}");
        }
        for text in ["", "04:00", "yesterday", "2026-13-01", "2"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
