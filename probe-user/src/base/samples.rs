//! Reads the text in which a program gives Prometheus its metrics.

use std::collections::BTreeMap;

pub struct Sample<'a> {
    pub name: &'a str,
    pub labels: BTreeMap<&'a str, String>,
    pub value: f64,
}

impl Sample<'_> {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", |it| it)
    }
}

/// The samples whose names begin with `prefix`, which is left out of them. Other lines are not parsed.
pub fn with_prefix<'a>(page: &'a str, prefix: &str) -> Vec<Sample<'a>> {
    let lines = page.lines().filter_map(|it| it.strip_prefix(prefix));
    lines.filter_map(sample).collect()
}

/// A label's value is quoted as a JSON string is, with fewer escapes.
fn sample(line: &str) -> Option<Sample<'_>> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
    let mut labels = BTreeMap::new();
    while let Some((label, quoted)) = rest.split_once('=') {
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter();
        labels.insert(label.trim_start_matches(','), strings.next()?.ok()?);
        rest = &quoted[strings.byte_offset()..];
    }
    let value = value.parse().ok()?;
    Some(Sample {
        name,
        labels,
        value,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_text_stays_within_its_label() {
        let found = sample(r#"a{subject="x\",cause=\"y\"} 0\\",cause="z"} 1"#).unwrap();
        assert_eq!(found.label("subject"), r#"x",cause="y"} 0\"#);
        assert_eq!((found.label("cause"), found.value), ("z", 1.0));
    }
}
