//! Metrics as plain values. A program returns its current samples, so a series ends when its subject does.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    /// A name that ends in `_total` makes it a counter, and any other a gauge.
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub metric: &'static Metric,
    labels: Vec<String>,
    pub value: f64,
}

impl Metric {
    pub fn sample(&'static self, labels: &[&str], value: f64) -> Sample {
        debug_assert_eq!(labels.len(), self.labels.len(), "{}", self.name);
        Sample { metric: self, labels: labels.iter().map(|&label| label.to_owned()).collect(), value }
    }

    pub fn count(&'static self, labels: &[&str], count: u64) -> Sample {
        self.sample(labels, float(count))
    }
}

#[expect(clippy::cast_precision_loss, reason = "a measurement does not need more than 53 bits")]
pub fn float(count: u64) -> f64 {
    count as f64
}

/// The samples in Prometheus's text format.
pub fn render(samples: Vec<Sample>) -> Result<String, fmt::Error> {
    let mut families = Families::default();
    for sample in samples {
        families.0.entry(sample.metric).or_default().push(sample);
    }
    let mut registry = Registry::default();
    registry.register_collector(Box::new(families));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

#[derive(Debug, Default)]
struct Families(BTreeMap<&'static Metric, Vec<Sample>>);

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (metric, samples) in &self.0 {
            let counter = metric.name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(metric.name), metric.help, None, kind)?;
            for sample in samples {
                let labels: Vec<_> =
                    metric.labels.iter().copied().zip(sample.labels.iter().map(String::as_str)).collect();
                let mut series = family.encode_family(&labels)?;
                match counter {
                    Some(_) => series.encode_counter::<NoLabelSet, _, u64>(&sample.value, None)?,
                    None => series.encode_gauge(&sample.value)?,
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_keeps_its_name_and_a_label_stays_text() {
        static REPAIRS: Metric = Metric { name: "repairs_total", labels: &["process"], help: "Repairs." };
        let text = render(vec![REPAIRS.count(&["a\"}\n"], 2)]).unwrap();
        assert!(text.contains("# TYPE repairs_total counter\nrepairs_total{process=\"a\\\"}\\n\"} 2"), "{text}");
    }
}
