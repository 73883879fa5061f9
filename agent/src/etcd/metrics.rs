//! Parses the few series of etcd's `/metrics` that the agent uses.

use std::collections::BTreeMap;
use std::time::Duration;

use time::OffsetDateTime;

use super::id::Id;

/// The metrics of one member.
#[derive(Debug, Clone, Default)]
pub struct Metrics {
    pub member_id: Option<Id>,
    /// The series that have no labels, by name.
    pub unlabelled: BTreeMap<String, f64>,
    /// How long the member has been running, by its own clock.
    pub uptime: Option<Duration>,
    /// How long the fsync calls on the write-ahead log take.
    pub wal_fsync_durations: Histogram,
    /// The round-trip times to each other member.
    pub round_trip_times: BTreeMap<Id, Histogram>,
    /// How many bytes of raft messages have arrived from each other member.
    pub received_bytes: BTreeMap<Id, f64>,
}

impl Metrics {
    /// Parses Prometheus' text format, and skips malformed lines. `server_time` is the time on the member's host.
    pub fn parse(text: &str, server_time: OffsetDateTime) -> Self {
        let mut metrics = Self::default();
        for line in text.lines() {
            if line.starts_with("etcd_") || line.starts_with("process_start") {
                metrics.add_line(line);
            }
        }

        if let Some(start_time) = metrics.get("process_start_time_seconds") {
            let seconds = (server_time.unix_timestamp() as f64 - start_time).max(0.0);
            metrics.uptime = Duration::try_from_secs_f64(seconds).ok();
        }
        metrics
    }

    /// Returns the value of a series that has no labels.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.unlabelled.get(name).copied()
    }

    /// Stores the value of a line of the form `name{labels} value`. Returns `None` if the line is malformed.
    fn add_line(&mut self, line: &str) -> Option<()> {
        let (series, value) = line.rsplit_once(' ')?;
        let value = value.parse().ok()?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));

        match name {
            "etcd_server_id" => self.member_id = id_label(labels, "server_id"),
            "etcd_disk_wal_fsync_duration_seconds_bucket" => {
                self.wal_fsync_durations.0.push((bucket_bound(labels)?, value))
            }
            "etcd_network_peer_round_trip_time_seconds_bucket" => {
                let histogram = self.round_trip_times.entry(id_label(labels, "To")?).or_default();
                histogram.0.push((bucket_bound(labels)?, value));
            }
            "etcd_network_peer_received_bytes_total" => {
                self.received_bytes.insert(id_label(labels, "From")?, value);
            }
            _ if labels.is_empty() => {
                self.unlabelled.insert(name.to_owned(), value);
            }
            _ => {}
        }
        Some(())
    }
}

/// Finds the value of `key` in a list of the form `a="1",b="2"`.
fn label_value<'a>(labels: &'a str, key: &str) -> Option<&'a str> {
    labels
        .split(',')
        .find_map(|label| label.strip_prefix(key)?.strip_prefix("=\"")?.split('"').next())
}

fn id_label(labels: &str, key: &str) -> Option<Id> {
    Id::from_hex(label_value(labels, key)?)
}

fn bucket_bound(labels: &str) -> Option<f64> {
    label_value(labels, "le")?.parse().ok()
}

/// A Prometheus histogram: each bucket's upper bound in seconds and its cumulative count, in ascending order.
#[derive(Debug, Clone, Default)]
pub struct Histogram(pub Vec<(f64, f64)>);

impl Histogram {
    /// Returns the total number of samples.
    pub fn sample_count(&self) -> f64 {
        self.0.last().map_or(0.0, |(_, count)| *count)
    }

    /// Returns the lower and upper bound of the bucket that contains a quantile, or `None` if there are no samples.
    pub fn quantile_bounds(&self, quantile: f64) -> Option<(f64, f64)> {
        let min_count = quantile * self.sample_count();
        let mut lower_bound = 0.0;
        for &(upper_bound, count) in &self.0 {
            if count > 0.0 && count >= min_count {
                return Some((lower_bound, upper_bound));
            }
            lower_bound = upper_bound;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"# HELP x
etcd_server_id{server_id="8e9e"} 1
etcd_server_quota_backend_bytes 2.1e+09
process_start_time_seconds 40
etcd_network_peer_received_bytes_total{From="b"} 7
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.001"} 98
etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"} 100
"#;

    #[test]
    fn series_are_parsed_and_malformed_lines_are_skipped() {
        let text = "etcd_odd{ \n".to_owned() + TEXT;
        let metrics = Metrics::parse(&text, OffsetDateTime::from_unix_timestamp(100).unwrap());

        assert_eq!(metrics.member_id, Some(Id(0x8e9e)));
        assert_eq!(metrics.uptime, Some(Duration::from_secs(60)));
        assert_eq!(metrics.get("etcd_server_quota_backend_bytes"), Some(2.1e9));
        assert_eq!(metrics.received_bytes[&Id(11)], 7.0);
        assert_eq!(metrics.wal_fsync_durations.quantile_bounds(0.5), Some((0.0, 0.001)));
        assert_eq!(
            metrics.wal_fsync_durations.quantile_bounds(0.99),
            Some((0.001, f64::INFINITY))
        );
    }
}
