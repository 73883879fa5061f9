//! Says what a restore will do, and what will be lost.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use indicatif::HumanBytes;
use joinwright_common::x509::format_timestamp;
use joinwright_model::versions::Version;
use joinwright_model::{join, pluralise};
use time::OffsetDateTime;

use super::contents::{Contents, resource_of};
use super::other_members::{MemberData, OtherMember};
use super::snapshot::Snapshot;
use crate::etcd::cluster_status::quorum_size;
use crate::etcd::data_dir::DataDirs;
use crate::facts::expected::ExpectedState;

/// These change all the time, and nobody misses them.
const SHORT_LIVED_RESOURCES: [&str; 3] = ["leases", "masterleases", "events"];
const MAX_NAMES_SHOWN: usize = 10;

/// Describes the snapshot, what a restore would lose, and the other members, in a few sentences each.
pub fn describe(snapshot: &Snapshot, dirs: &DataDirs, others: &[OtherMember]) -> Vec<String> {
    let contents = &snapshot.contents;
    let mut lines = vec![
        format!(
            "{} ({}) is intact, and {}.",
            snapshot.path.display(),
            HumanBytes(snapshot.bytes),
            snapshot.identity
        ),
        format!(
            "{} It holds {}, with {} and {}.",
            describe_age(snapshot),
            pluralise(contents.objects.len(), "object"),
            pluralise(contents.count("nodes"), "Node"),
            pluralise(contents.count("pods"), "Pod")
        ),
        "Every change since then will be lost. The kubelets stop the pods that the snapshot lacks, and leave the \
         others running."
            .to_owned(),
    ];
    // The old data may be missing or damaged, and then there is nothing to compare with.
    let database = dirs.database_file();
    if let Ok(local) = Contents::read(Path::new(&database)) {
        lines.push(compare_with_local_data(contents, &local, &database));
    }
    lines.extend(describe_other_members(others));
    lines
}

fn describe_age(snapshot: &Snapshot) -> String {
    let file_time = || Some(snapshot.path.metadata().ok()?.modified().ok()?.into());
    let (subject, time) = match snapshot.contents.last_write {
        Some(time) => ("Its last write is", Some(time)),
        None => ("Its file is", file_time()),
    };
    let Some(time) = time else {
        return "Its age is not known.".to_owned();
    };
    let age = match u64::try_from((OffsetDateTime::now_utc() - time).whole_minutes()) {
        Ok(0) => "less than a minute ago".to_owned(),
        Ok(minutes) => format!("{} ago", humantime::format_duration(Duration::from_secs(minutes * 60))),
        Err(_) => "which is ahead of this host's clock".to_owned(),
    };
    format!("{subject} from {}, {age}.", format_timestamp(time))
}

fn compare_with_local_data(snapshot: &Contents, local: &Contents, database: &str) -> String {
    if local.cluster_uid != snapshot.cluster_uid {
        return "This host's member holds a cluster that was initialised separately. Nothing of that is in the snapshot."
            .to_owned();
    }
    let changes = count_changes(snapshot, local);
    if local.revision <= snapshot.revision || changes.is_empty() {
        return "This host's member has no later change, but a lost member may have had some.".to_owned();
    }
    let counts = changes
        .iter()
        .map(|((resource, change), count)| format!("{resource} {change}: {count}"));
    format!(
        "This host's member has later changes ({}). To keep them, restore {database} instead.",
        join(counts, ", ")
    )
}

/// Counts the objects that differ, by resource and kind of change.
fn count_changes<'a>(earlier: &'a Contents, later: &'a Contents) -> BTreeMap<(&'a str, &'static str), usize> {
    let mut counts = BTreeMap::new();
    let mut count = |key: &'a str, change| *counts.entry((resource_of(key), change)).or_default() += 1;
    for (key, revision) in &later.objects {
        match earlier.objects.get(key) {
            None => count(key, "created"),
            Some(earlier_revision) if earlier_revision != revision => count(key, "changed"),
            Some(_) => {}
        }
    }
    for key in earlier.objects.keys().filter(|key| !later.objects.contains_key(*key)) {
        count(key, "deleted");
    }
    counts.retain(|(resource, _), _| !SHORT_LIVED_RESOURCES.contains(resource));
    counts
}

fn describe_other_members(others: &[OtherMember]) -> Vec<String> {
    let mut lines = Vec::new();
    for OtherMember { node, data } in others {
        lines.push(match data {
            MemberData::Present => format!("{node} still has its etcd data."),
            MemberData::Gone => format!("{node} has no etcd data."),
            MemberData::Unknown => format!("{node} does not answer, and may still have its etcd data."),
        });
    }
    let may_return: Vec<_> = others.iter().filter(|member| member.data != MemberData::Gone).collect();
    if may_return.len() >= quorum_size(others.len() + 1) {
        lines.push(format!(
            "If {} come back with their data, they can form a quorum beside the restored etcd. So start each of them \
             only after the one before has joined it.",
            join(may_return.iter().map(|member| &member.node), " and ")
        ));
    }
    lines
}

/// Lists what will be left for the user to do.
pub fn list_notes(snapshot: &Snapshot, expected: &ExpectedState, others: &[OtherMember]) -> Vec<String> {
    let mut notes = Vec::new();
    if !others.is_empty() {
        notes.push(format!(
            "The restored etcd has only this host's member. Afterwards, run `joinwright-agent bootstrap BUNDLE \
             --repair` on {}.",
            join(others.iter().map(|member| &member.node), " and ")
        ));
    }

    let kubelets = expected.peers().iter().filter(|peer| peer.roles.runs_kubelet());
    let missing: Vec<_> = kubelets
        .filter(|peer| !snapshot.contents.has_node(peer.name.as_str()))
        .collect();
    if !missing.is_empty() {
        notes.push(format!(
            "The snapshot lacks {} of the cluster file, such as {}. On each that has joined since, run \
             `joinwright-agent bootstrap BUNDLE --repair`.",
            pluralise(missing.len(), "node"),
            join(missing.iter().take(MAX_NAMES_SHOWN).map(|peer| &peer.name), ", ")
        ));
    }

    if let Some(stored) = snapshot.contents.version.as_deref().and_then(Version::find_in)
        && let Some(current) = expected.version
        && stored != current
    {
        notes.push(format!(
            "The snapshot is from Kubernetes {stored}, and this host has {current}. A restore changes no node's \
             version. Afterwards, run `joinwright-agent converge` on every node."
        ));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(objects: &[(&str, u64)]) -> Contents {
        Contents {
            revision: objects.iter().map(|(_, revision)| *revision).max().unwrap(),
            objects: objects
                .iter()
                .map(|(key, revision)| ((*key).to_owned(), *revision))
                .collect(),
            ..Contents::default()
        }
    }

    #[test]
    fn later_changes_are_counted_without_leases() {
        let snapshot = contents(&[("pods/a/kept", 1), ("pods/a/gone", 2), ("minions/w1", 3)]);
        let local = contents(&[
            ("pods/a/kept", 1),
            ("minions/w1", 7),
            ("secrets/a/b", 8),
            ("leases/a/b", 9),
        ]);
        assert_eq!(
            compare_with_local_data(&snapshot, &local, "DB"),
            "This host's member has later changes (nodes changed: 1, pods deleted: 1, secrets created: 1). To keep \
             them, restore DB instead."
        );
        assert!(compare_with_local_data(&local, &snapshot, "DB").contains("no later change"));
    }

    #[test]
    fn the_plan_warns_only_if_the_old_members_could_form_a_quorum() {
        let warns = |second_member| {
            let others = [MemberData::Unknown, second_member].map(|data| OtherMember { node: "a".into(), data });
            describe_other_members(&others).concat().contains("can form a quorum")
        };
        assert!(warns(MemberData::Present));
        assert!(!warns(MemberData::Gone));
    }
}
