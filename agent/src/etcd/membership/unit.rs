//! The joining host's side: etcd's unit, our override of its settings, and its old data.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{ETCD_JOIN_CONF, ETCD_JOIN_DROP_IN};
use joinwright_model::report::Status;
use joinwright_model::systemd::{environment_file, environment_value, last};

use super::Cluster;
use super::join_decision::Joiner;
use crate::etcd::local;
use crate::etcd::local::{Folders, Local, UNIT};
use crate::etcd::snapshot::stamp;
use crate::host::{files, mounts, program};

pub struct OwnUnit {
    name: String,
    peer_url: EtcdUrl,
    pub folders: Folders,
}

fn write(path: &str, content: &str) -> Result<()> {
    durable::make_folders(
        joinwright_common::files::folder_of(Path::new(path)),
        Mode::PUBLIC_FOLDER,
    )?;
    durable::write(
        Path::new(path),
        format!("# Written by `joinwright-agent etcd join`.\n{content}").as_bytes(),
        Mode::PUBLIC,
        None,
    )
}

impl OwnUnit {
    /// Refuses whatever would leave a learner that cannot start.
    pub fn read(cluster: &Cluster) -> Result<Self> {
        let local =
            Local::of_unit(&local::unit()?.context("there is no etcd.service. Run `joinwright-agent apply` first")?)?;
        let config = &local.config;
        if let Some(remark) = config.audit(false).iter().find(|remark| remark.status == Status::Fail) {
            bail!(
                "{}, at {}. {}",
                remark.summary,
                joinwright_model::join(&remark.places, " and "),
                remark.advice
            );
        }
        ensure!(
            config.takes_variable("initial-cluster") && config.takes_variable("initial-cluster-state"),
            "{} gives etcd its initial cluster in a flag or a config file, which cannot be overridden",
            local.source
        );
        let [peer_url] = <[_; 1]>::try_from(local.urls("initial-advertise-peer-urls"))
            .ok()
            .context("etcd needs exactly one initial-advertise-peer-urls")?;
        let plan = cluster.bundle.as_ref().map(|bundle| &bundle.manifest.plan);
        let planned = plan.map(|plan| plan.own_member().map(|member| &member.peer_url));
        ensure!(
            planned.is_none_or(|planned| planned == Some(&peer_url)),
            "etcd is set up for {peer_url}, which is not the plan's. Run `joinwright-agent apply`"
        );
        ensure!(
            peer_url.endpoint.address().is_none() || cluster.observer.is_on_this_host(&peer_url),
            "etcd is set up for {peer_url}, which is not this host's address"
        );
        let folders = local.folders().context("etcd's data directory cannot be told")?;
        for folder in [&folders.data, &folders.log] {
            mounts::missing_under(folder)?
                .map_or(Ok(()), |why| Err(anyhow::anyhow!("etcd's disk is missing: {why}")))?;
        }
        Ok(Self {
            name: config.name().to_owned(),
            peer_url,
            folders,
        })
    }

    pub fn state(&self) -> Result<Joiner> {
        let unit = local::unit()?.context("etcd.service has gone")?;
        let is_in_force = unit.files.iter().any(|file| file == ETCD_JOIN_DROP_IN);
        let variables = environment_file(&files::text(ETCD_JOIN_CONF)?.filter(|_| is_in_force).unwrap_or_default());
        Ok(Joiner {
            name: self.name.clone(),
            peer_url: self.peer_url.clone(),
            stored: self.folders.stored()?,
            reached: self.folders.reached()?,
            has_files: !old_files(&self.folders)?.is_empty(),
            is_started: unit.is_active() || unit.active_state == "activating",
            is_serving: unit.is_active(),
            is_enabled: unit.is_enabled() || !["disabled", "enabled-runtime"].contains(&unit.file_state.as_str()),
            initial_cluster: last(&variables, "", "ETCD_INITIAL_CLUSTER").map(|variable| variable.value.clone()),
        })
    }

    /// In a file of variables, because those in a unit's files win over its `Environment=`.
    pub fn set_initial_cluster(&self, list: &str) -> Result<()> {
        write(
            ETCD_JOIN_CONF,
            &format!(
                "ETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER={}\n",
                environment_value(list)
            ),
        )?;
        write(
            ETCD_JOIN_DROP_IN,
            &format!("[Service]\nEnvironmentFile=-{ETCD_JOIN_CONF}\n"),
        )?;
        program::order("systemctl", &["daemon-reload"])
    }

    pub fn start(&self) -> Result<()> {
        program::order("systemctl", &["enable", "--now", "--no-block", UNIT])
    }

    pub fn stop(&self) -> Result<()> {
        program::order("systemctl", &["stop", UNIT])
    }
}

/// The log goes last, so that a move which is cut short is seen to be unfinished.
fn old_files(folders: &Folders) -> Result<Vec<String>> {
    let (member, log) = (format!("{}/member", folders.data), &folders.log);
    let apart = (!log.starts_with(&member) && !files::names(log)?.is_empty()).then(|| log.clone());
    Ok(files::exists(&member)?
        .then_some(member)
        .into_iter()
        .chain(apart)
        .collect())
}

/// Beside where they were, which is on the same disk. Returns their new names.
pub fn set_aside(folders: &Folders) -> Result<Vec<String>> {
    let stamp = stamp();
    let moved = |from: String| {
        let to = format!("{from}.aside-{stamp}");
        let renamed = std::fs::rename(&from, &to).and_then(|()| durable::sync_folder_of(Path::new(&to)));
        renamed
            .with_context(|| format!("cannot move {from} aside"))
            .map(|()| to)
    };
    old_files(folders)?.into_iter().map(moved).collect()
}
