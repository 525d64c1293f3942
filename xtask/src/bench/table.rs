//! The Markdown that the benchmarks print.

use std::fmt::Display;

/// Prints a section's heading, what it measures, and the head of its table.
pub fn begin(title: &str, about: &str, columns: &[&str]) {
    println!("\n### {title}\n\n{about}\n");
    row(columns);
    println!("{}|", "|---".repeat(columns.len()));
}

pub fn row(cells: impl IntoIterator<Item = impl Display>) {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.to_string()).collect();
    println!("| {} |", cells.join(" | "));
}

pub fn mebibytes(kibibytes: u64) -> String {
    format!("{:.1} MiB", kibibytes as f64 / 1024.0)
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A time in the unit that gives it about three digits.
pub fn time(seconds: f64) -> String {
    let (scale, unit) = match seconds.abs() {
        ..1e-6 => (1e9, "ns"),
        ..1e-3 => (1e6, "µs"),
        ..1.0 => (1e3, "ms"),
        _ => (1.0, "s"),
    };
    let value = seconds * scale;
    let decimals = usize::from(value.abs() < 100.0 && unit != "ns");
    format!("{value:.decimals$} {unit}")
}

/// The median of some samples, and the quartiles around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1).expect("there is a sample") as f64;
        let [low, median, high] = [0.25, 0.5, 0.75].map(|quantile| {
            let at = quantile * last;
            let (below, above) = (samples[at.floor() as usize], samples[at.ceil() as usize]);
            below + (above - below) * at.fract()
        });
        Self { low, median, high }
    }
}

impl Spread {
    pub fn show(self, unit: impl Fn(f64) -> String) -> String {
        format!(
            "{} ({} to {})",
            unit(self.median),
            unit(self.low),
            unit(self.high)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_lie_between_samples_and_ignore_an_outlier() {
        let spread = Spread::from_iter([900.0, 1.0, 3.0, 2.0, 5.0, 4.0]);
        assert_eq!((spread.low, spread.median, spread.high), (2.25, 3.5, 4.75));
    }

    #[test]
    fn times_take_a_fitting_unit() {
        let shown = [-2e-8, 1.234e-5, 0.25, 17.04].map(time);
        assert_eq!(shown, ["-20 ns", "12.3 µs", "250 ms", "17.0 s"]);
    }
}
