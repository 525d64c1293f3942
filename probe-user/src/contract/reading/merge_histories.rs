//! Merges several histories of one node.

use jiff::Timestamp;

use crate::contract::history::Episode;
use crate::contract::reading::lenient::AnyEpisode;

/// A finding from its opening to its closing, in whatever form it is held.
pub(crate) trait Period {
    /// Its cause and subject.
    fn name(&self) -> (String, String);
    /// When it began, and when it closed.
    fn times(&mut self) -> (&mut Timestamp, &mut Option<Timestamp>);
}

/// Each history comes with the time at which it was saved. Overlapping findings with the same cause
/// and subject become one. A finding that is open only in an older history ends when that history
/// was saved. The result has the oldest finding first.
pub(crate) fn merge<T: Period>(mut histories: Vec<(Timestamp, Vec<T>)>) -> Vec<T> {
    if histories.len() == 1 {
        return histories.remove(0).1;
    }
    let newest = histories.iter().map(|(time, _)| *time).max();
    let mut all = Vec::new();
    for (time, periods) in histories {
        for mut period in periods {
            let (&mut since, closed) = period.times();
            if Some(time) != newest {
                closed.get_or_insert(time.max(since));
            }
            let until = closed.unwrap_or(Timestamp::MAX);
            all.push((period.name(), since, until, period));
        }
    }
    all.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
    all.dedup_by(
        |(name, since, until, period), (kept_name, kept_since, kept_until, kept)| {
            let is_same = name == kept_name && since <= kept_until;
            if is_same && until > kept_until {
                std::mem::swap(period, kept);
                (*kept.times().0, *kept_until) = (*kept_since, *until);
            }
            is_same
        },
    );
    all.sort_by_key(|(_, since, ..)| *since);
    all.into_iter().map(|(.., period)| period).collect()
}

impl Period for Episode {
    fn name(&self) -> (String, String) {
        (self.finding.cause.to_string(), self.finding.subject.clone())
    }

    fn times(&mut self) -> (&mut Timestamp, &mut Option<Timestamp>) {
        (&mut self.finding.since, &mut self.closed)
    }
}

impl Period for AnyEpisode {
    fn name(&self) -> (String, String) {
        (
            self.known.finding.cause.to_string(),
            self.known.finding.subject.clone(),
        )
    }

    fn times(&mut self) -> (&mut Timestamp, &mut Option<Timestamp>) {
        (&mut self.known.finding.since, &mut self.known.closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Seconds = (&'static str, i64, Option<i64>);

    fn merged(histories: &[(i64, &[Seconds])]) -> Vec<(String, i64, Option<i64>)> {
        let at = |second| Timestamp::constant(second, 0);
        let episode = |&(subject, since, closed): &Seconds| {
            let mut finding = crate::contract::report::samples::degraded()
                .findings
                .remove(0);
            (finding.subject, finding.since) = (subject.into(), at(since));
            Episode {
                finding,
                closed: closed.map(at),
                key: None,
                is_interrupted: false,
                before_restart: None,
                events: Vec::new(),
            }
        };
        let histories = histories.iter();
        let histories = histories.map(|(time, it)| (at(*time), it.iter().map(episode).collect()));
        let seconds = |it: Episode| {
            let closed = it.closed.map(Timestamp::as_second);
            (it.finding.subject, it.finding.since.as_second(), closed)
        };
        merge(histories.collect())
            .into_iter()
            .map(seconds)
            .collect()
    }

    #[test]
    fn a_finding_that_two_histories_hold_counts_once_and_ends_as_the_later_knows() {
        let older = (
            50,
            &[("a", 1, Some(5)), ("a", 40, None), ("b", 45, None)][..],
        );
        let newer = (
            90,
            &[("a", 1, Some(5)), ("a", 42, Some(60)), ("b", 45, None)][..],
        );
        let expected = [("a", 1, Some(5)), ("a", 40, Some(60)), ("b", 45, None)];
        let expected = expected.map(|(name, since, closed)| (name.to_owned(), since, closed));
        assert_eq!(merged(&[older, newer]), expected);
        assert_eq!(merged(&[newer, older, newer]), expected);
    }

    #[test]
    fn a_finding_that_only_an_older_history_holds_open_ends_with_it() {
        let found = merged(&[(50, &[("a", 40, None)]), (90, &[("a", 70, None)])]);
        assert_eq!(found, [("a".into(), 40, Some(50)), ("a".into(), 70, None)]);
    }
}
