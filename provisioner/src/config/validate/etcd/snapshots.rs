//! Rules for `etcd.snapshots`.

use joinwright_model::names::EtcdMode;
use joinwright_model::paths::SNAPSHOTS;
use joinwright_model::plan::Snapshots;

use super::is_unfit_for_data;
use crate::config::{Node, parsed};
use crate::yaml::{Either, Problems};

pub fn validate(
    etcd: Option<&parsed::Etcd>,
    mode: Option<EtcdMode>,
    nodes: &[Node],
    problems: &mut Problems,
) -> Option<Snapshots> {
    let defaults = parsed::Snapshots::default();
    let typed = match etcd.and_then(|etcd| etcd.snapshots.get()) {
        // Whoever runs an external etcd backs it up.
        None if mode == Some(EtcdMode::External) => return None,
        Some(Either::Short(false)) => return None,
        None | Some(Either::Short(true)) => &defaults,
        Some(Either::Long(typed)) => typed,
    };
    if let Some(dir) = typed.dir.at() {
        let mut data_dirs = nodes
            .iter()
            .filter_map(|node| Some(node.member.as_ref()?.data_dir.as_str()));
        let advice = format!("Use a folder of their own, such as {SNAPSHOTS}.");
        if is_unfit_for_data(dir) {
            problems.error(&dir.place, "snapshots cannot be kept here", advice);
        } else if data_dirs.any(|data_dir| dir.is_within(data_dir)) {
            problems.error(
                &dir.place,
                "this lies in etcd's data directory, and would be lost with it",
                advice,
            );
        }
    }
    Some(Snapshots {
        dir: typed.dir.get().cloned().or(SNAPSHOTS.parse().ok())?,
        keep: typed.keep.get().map_or(Snapshots::DEFAULT_KEEP, |keep| keep.0),
        interval_seconds: typed.interval.get().map_or(24 * 3600, |interval| interval.0.as_secs()),
    })
}
