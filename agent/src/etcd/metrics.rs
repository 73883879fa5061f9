//! The few series of etcd's /metrics that are judged.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Id;

#[derive(Debug, Clone, Default)]
pub struct Metrics {
    pub member: Option<Id>,
    /// The series without labels, by name.
    pub plain: BTreeMap<String, f64>,
    /// By the member's own clock.
    pub uptime: Option<Duration>,
    pub fsync: Histogram,
    pub round_trips: BTreeMap<Id, Histogram>,
    /// Bytes of raft messages, by their sender.
    pub received: BTreeMap<Id, f64>,
}

/// Each bucket's upper bound in seconds, and how many samples were at most that; in rising order.
#[derive(Debug, Clone, Default)]
pub struct Histogram(pub Vec<(f64, f64)>);

impl Histogram {
    pub fn samples(&self) -> f64 {
        self.0.last().map_or(0.0, |(_, count)| *count)
    }

    /// The bounds of the bucket in which this share of the samples is reached.
    pub fn quantile(&self, share: f64) -> Option<(f64, f64)> {
        let index = self
            .0
            .iter()
            .position(|(_, count)| *count > 0.0 && *count >= share * self.samples())?;
        Some((
            index.checked_sub(1).map_or(0.0, |below| self.0[below].0),
            self.0[index].0,
        ))
    }
}

impl Metrics {
    pub fn parse(text: &str, servers_time: time::OffsetDateTime) -> Self {
        let mut metrics = Self::default();
        for line in text
            .lines()
            .filter(|line| line.starts_with("etcd_") || line.starts_with("process_start"))
        {
            metrics.take(line);
        }
        let now = servers_time.unix_timestamp() as f64;
        let uptime = |start: f64| Duration::try_from_secs_f64((now - start).max(0.0)).ok();
        Self {
            uptime: metrics.get("process_start_time_seconds").and_then(uptime),
            ..metrics
        }
    }

    fn take(&mut self, line: &str) -> Option<()> {
        let (series, value) = line.rsplit_once(' ')?;
        let (value, (name, labels)) = (value.parse().ok()?, series.split_once('{').unwrap_or((series, "")));
        let label = |key: &str| {
            labels
                .split(',')
                .find_map(|label| label.strip_prefix(key)?.strip_prefix("=\"")?.split('"').next())
        };
        let (id, bucket) = (
            |key| Id::from_hex(label(key)?),
            || Some((label("le")?.parse().ok()?, value)),
        );
        match name {
            "etcd_server_id" => self.member = id("server_id"),
            "etcd_disk_wal_fsync_duration_seconds_bucket" => self.fsync.0.push(bucket()?),
            "etcd_network_peer_round_trip_time_seconds_bucket" => {
                self.round_trips.entry(id("To")?).or_default().0.push(bucket()?)
            }
            "etcd_network_peer_received_bytes_total" => drop(self.received.insert(id("From")?, value)),
            _ if labels.is_empty() => drop(self.plain.insert(name.to_owned(), value)),
            _ => {}
        }
        Some(())
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.plain.get(name).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_read_and_odd_lines_are_passed_over() {
        let text = "# HELP x\netcd_server_id{server_id=\"8e9e\"} 1\netcd_odd{ \netcd_server_quota_backend_bytes 2.1e+09\n\
                    process_start_time_seconds 40\netcd_network_peer_received_bytes_total{From=\"b\"} 7\n\
                    etcd_disk_wal_fsync_duration_seconds_bucket{le=\"0.001\"} 98\n\
                    etcd_disk_wal_fsync_duration_seconds_bucket{le=\"+Inf\"} 100\n";
        let metrics = Metrics::parse(text, time::OffsetDateTime::from_unix_timestamp(100).unwrap());
        assert_eq!(
            (metrics.member, metrics.uptime),
            (Some(Id(0x8e9e)), Some(Duration::from_secs(60)))
        );
        assert_eq!(
            (
                metrics.get("etcd_server_quota_backend_bytes"),
                metrics.received[&Id(11)]
            ),
            (Some(2.1e9), 7.0)
        );
        assert_eq!(
            [0.5, 0.99].map(|share| metrics.fsync.quantile(share).unwrap()),
            [(0.0, 0.001), (0.001, f64::INFINITY)]
        );
    }
}
