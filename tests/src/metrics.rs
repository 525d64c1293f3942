//! One scrape of /metrics.

/// Metrics in the text format, queried with selectors such as `name{label="value"}`.
pub struct Metrics(pub String);

impl Metrics {
    /// Every sample's series and value.
    pub fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| {
                line.rsplit_once(' ')
                    .and_then(|(series, value)| Some((series, value.parse().ok()?)))
                    .unwrap_or_else(|| panic!("not a sample: {line:?}"))
            })
    }

    /// The samples that have the selector's name and at least its labels.
    pub fn select<'a>(&'a self, selector: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
        let (wanted_name, wanted_labels) = split(selector);
        self.samples().filter(move |(series, _)| {
            let (name, labels) = split(series);
            name == wanted_name && wanted_labels.iter().all(|label| labels.contains(label))
        })
    }

    /// The sum of the selected samples; 0 if there are none.
    pub fn sum(&self, selector: &str) -> f64 {
        self.select(selector)
            .fold(0.0, |sum, (_, value)| sum + value)
    }
}

/// Splits a series into its name and its labels, each as `label="value` without the last quote.
fn split(series: &str) -> (&str, Vec<&str>) {
    match series.split_once('{') {
        Some((name, labels)) => (
            name,
            labels
                .trim_end_matches("\"}")
                .split("\",")
                .map(str::trim_start)
                .collect(),
        ),
        None => (series, vec![]),
    }
}
