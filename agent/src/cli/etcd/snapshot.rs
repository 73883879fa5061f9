use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, tell, versioned};
use joinwright_model::count;
use joinwright_model::net::EtcdUrl;
use serde::Serialize;

use crate::etcd::membership::roster_of;
use crate::etcd::roster::{ClusterStatus, NoClusterStatus};
use crate::etcd::snapshot::{Series, Taken};
use crate::etcd::view::View;
use crate::facts::Facts;
use crate::facts::expected::Access;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder [default: the cluster file's, or /var/lib/joinwright/snapshots]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// How many of this host's snapshots to keep there [default: the cluster file's, or 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    access: Access,
}

fn is_corrupt(view: &View) -> bool {
    view.alarms
        .iter()
        .flatten()
        .any(|alarm| alarm.name == "CORRUPT" && alarm.member == Some(view.member))
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Outcome {
        changed: bool,
        has_quorum: bool,
        #[serde(flatten)]
        taken: Taken,
    }
    let facts = Facts::new(arguments.access.expected()?);
    let (answers, is_own) = (facts.etcd()?, |url: &EtcdUrl| {
        url.endpoint.is_loopback() || facts.is_here(url)
    });
    let is_split = matches!(ClusterStatus::of(answers), Err(NoClusterStatus::Split(_)));
    let own: Vec<_> = answers
        .iter()
        .filter(|answer| is_split && is_own(&answer.url))
        .take(1)
        .cloned()
        .collect();
    let roster = roster_of(if own.is_empty() { answers } else { &own })?;
    let able = roster.seats.iter().filter_map(|seat| seat.url().zip(seat.view()));
    let able = able.filter(|(_, view)| view.gateway_trouble.is_none() && !is_corrupt(view));
    // Any member of a quorum is up to date, so the nearest will do. Without a quorum, the furthest ahead.
    let source = able.max_by_key(|(url, view)| (view.has_quorum(), view.has_quorum() && is_own(url), view.applied));
    let (url, view) =
        source.context("no member can give a snapshot: each one's JSON gateway is off, or it is corrupt")?;
    let mut series = Series::of(&facts.expected.etcd, &facts.expected.name, "etcd");
    series.keep = arguments.keep.unwrap_or(series.keep);
    if let Some(dir) = &arguments.dir {
        series.folder = std::path::absolute(dir)?.components().collect();
    }
    let has_quorum = view.has_quorum();
    // A routine snapshot must not make the kubelet evict pods. One that rescues the data may.
    if has_quorum {
        series.reserved = facts.eviction_threshold(&series.folder);
    } else {
        tell("warning: no quorum is proved, so this may lack the latest writes, and no older snapshot is deleted");
    }
    if is_split {
        tell(
            "warning: the endpoints belong to different clusters. This is of this host's, and no older snapshot is deleted",
        );
    }
    if is_split || !has_quorum {
        series.keep = u16::MAX;
    }
    tell(&format!(
        "reading {} from {}",
        HumanBytes(view.size),
        roster.label(view.member)
    ));
    let taken = series.take(url, view, &facts.etcd_credentials()?)?;
    let deleted = Some(taken.deleted.len()).filter(|number| *number > 0);
    let deleted = deleted.map_or(String::new(), |number| {
        format!(" Deleted {}.", count(number, "older snapshot"))
    });
    let text = format!(
        "Saved and verified {} ({}).{deleted}\n",
        taken.path.display(),
        HumanBytes(taken.bytes)
    );
    arguments.output.result(
        &versioned(Outcome {
            changed: true,
            has_quorum,
            taken,
        }),
        || text,
    )?;
    Ok(Exit::Fine)
}
