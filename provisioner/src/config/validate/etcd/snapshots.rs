//! Validates `etcd.snapshots`.

use joinwright_model::names::EtcdMode;
use joinwright_model::paths::{self, HostPath};
use joinwright_model::plan::Snapshots;

use crate::config::cluster::Node;
use crate::config::parsed;
use crate::config::validate::data_dir::is_unsuitable_for_data;
use crate::yaml::{Located, Problems, ShortOrLong};

const DEFAULT_INTERVAL_SECONDS: u64 = 24 * 3600;

/// Returns the settings for periodic snapshots, or `None` if they are turned off.
pub fn validate_snapshots(
    etcd_section: Option<&parsed::Etcd>,
    mode: Option<EtcdMode>,
    nodes: &[Node],
    problems: &mut Problems,
) -> Option<Snapshots> {
    let section = match etcd_section.and_then(|etcd| etcd.snapshots.get()) {
        // By default, the operator of an external etcd is responsible for its backups.
        None if mode == Some(EtcdMode::External) => return None,
        Some(ShortOrLong::Short(false)) => return None,
        None | Some(ShortOrLong::Short(true)) => &parsed::Snapshots::default(),
        Some(ShortOrLong::Long(section)) => section,
    };

    let dir = match section.dir.located() {
        Some(dir) => {
            check_dir(dir, nodes, problems);
            dir.value.clone()
        }
        None => paths::SNAPSHOT_DIR.parse().ok()?,
    };
    let interval = section.interval.get();
    Some(Snapshots {
        dir,
        keep: section.keep.get().map_or(Snapshots::DEFAULT_KEEP, |count| count.0),
        interval_seconds: interval.map_or(DEFAULT_INTERVAL_SECONDS, |interval| interval.0.as_secs()),
    })
}

fn check_dir(dir: &Located<HostPath>, nodes: &[Node], problems: &mut Problems) {
    let mut members = nodes.iter().filter_map(|node| node.etcd_member.as_ref());
    let message = if is_unsuitable_for_data(dir) {
        "snapshots cannot be kept here, because this folder is read-only, temporary or shared"
    } else if members.any(|member| dir.is_within(member.data_dir.as_str())) {
        "this folder is inside etcd's data directory, so the snapshots would be lost with it"
    } else {
        return;
    };
    let advice = format!("Use a dedicated folder, such as {}.", paths::SNAPSHOT_DIR);
    problems.add_error(&dir.location, message, advice);
}
