//! Inspects and controls etcd.service on the host that joins, and overrides its `initial-cluster` setting.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::durable;
use joinwright_common::files::parent_folder;
use joinwright_model::bundle::FileMode;
use joinwright_model::join;
use joinwright_model::net::EtcdUrl;
use joinwright_model::paths::{ETCD_JOIN_CONF, ETCD_JOIN_DROP_IN};
use joinwright_model::report::Status;
use joinwright_model::systemd::{last_variable, parse_environment_file, quote_environment_value};

use super::cluster::ManagedCluster;
use super::control::{MemberControl, mounted_data_dirs};
use super::join_decision::JoiningHost;
use crate::etcd::data_dir::{DataDirs, list_old_data};
use crate::etcd::local::{self, LocalMember, UNIT};
use crate::host::systemd::Unit;
use crate::host::{exec, files};
use crate::logs::Failure;
use crate::logs::unit::RecentRuns;

/// After this many failed starts, etcd is in a crash loop.
const CRASH_LOOP_FAILURES: usize = 3;
/// What etcd says while the other members are unreachable, or while the list of members changes.
const MEMBERSHIP_ERRORS: [&str; 3] = [
    "cannot fetch cluster info",
    "error validating peerURLs",
    "permanently removed",
];

/// This host's etcd.service, whose settings have been validated for a join.
pub struct EtcdUnit {
    settings: LocalMember,
    peer_url: EtcdUrl,
    dirs: DataDirs,
}

impl EtcdUnit {
    /// Reads and validates the unit's settings, so that the join never adds a learner that then cannot start.
    pub fn read(cluster: &ManagedCluster) -> Result<Self> {
        let unit =
            local::find_unit()?.context("there is no etcd.service. Run `joinwright-agent apply BUNDLE` first")?;
        let member = LocalMember::from_unit(&unit)?;
        validate_settings(&member)?;
        let peer_url = validated_peer_url(&member, cluster)?;

        Ok(Self {
            dirs: mounted_data_dirs(&member)?,
            settings: member,
            peer_url,
        })
    }
}

impl MemberControl for EtcdUnit {
    fn settings(&self) -> &LocalMember {
        &self.settings
    }

    fn dirs(&self) -> &DataDirs {
        &self.dirs
    }

    fn read_state(&self) -> Result<JoiningHost> {
        let unit = local::find_unit()?.context("etcd.service no longer exists")?;
        let initial_cluster = read_initial_cluster_override(&unit)?;
        // In any other state, such as `static`, the unit counts as enabled.
        let needs_enabling = ["disabled", "enabled-runtime"].contains(&unit.unit_file_state.as_str());

        Ok(JoiningHost {
            member_name: self.settings.config.name().to_owned(),
            peer_url: self.peer_url.clone(),
            stored_ids: self.dirs.read_stored_ids()?,
            min_raft_index: self.dirs.raft_index_lower_bound()?,
            has_data_files: !list_old_data(&self.dirs)?.is_empty(),
            is_running_or_starting: unit.is_active() || unit.active_state == "activating",
            is_serving: unit.is_active(),
            is_enabled: unit.is_enabled() || !needs_enabling,
            initial_cluster_override: initial_cluster,
            is_static_pod: false,
        })
    }

    /// The override is an `EnvironmentFile=`, because variables from a unit's files win over its `Environment=` lines.
    fn set_initial_cluster(&self, initial_cluster: &str) -> Result<()> {
        let variables = format!(
            "ETCD_INITIAL_CLUSTER_STATE=existing\nETCD_INITIAL_CLUSTER={}\n",
            quote_environment_value(initial_cluster)
        );
        write_with_header(ETCD_JOIN_CONF, &variables)?;

        let drop_in = format!("[Service]\nEnvironmentFile=-{ETCD_JOIN_CONF}\n");
        write_with_header(ETCD_JOIN_DROP_IN, &drop_in)?;

        exec::run("systemctl", &["daemon-reload"])
    }

    fn enable_and_start(&self) -> Result<()> {
        exec::run("systemctl", &["enable", "--now", "--no-block", UNIT])
    }

    fn find_crash_loop(&self, start: SystemTime) -> Option<Failure> {
        let unit = local::find_unit().ok()??;
        if (unit.restarts as usize) < CRASH_LOOP_FAILURES - 1 || unit.is_active() {
            return None;
        }
        let runs = RecentRuns::read(UNIT).ok()?;
        if runs.count_failures_since(start) < CRASH_LOOP_FAILURES {
            return None;
        }
        let failure = runs.into_latest_failure(&unit, &local::read_config_files(&unit))?;
        let may_pass = MEMBERSHIP_ERRORS.iter().any(|error| failure.message.contains(error));
        (!may_pass && !failure.is_connection_error).then_some(failure)
    }

    fn disable_and_stop(&self) -> Result<()> {
        exec::run("systemctl", &["disable", "--now", UNIT])
    }
}

/// Refuses settings with which etcd does not start, or whose initial cluster cannot be overridden.
fn validate_settings(member: &LocalMember) -> Result<()> {
    let config = &member.config;
    // This skips the check of `initial-cluster`, because a join overrides that setting.
    let is_first_start = false;
    let problems = config.find_problems(is_first_start);
    if let Some(failure) = problems.iter().find(|problem| problem.status == Status::Fail) {
        let locations = join(&failure.locations, " and ");
        bail!("{}, at {locations}. {}", failure.summary, failure.advice);
    }

    ensure!(
        config.can_set_by_variable("initial-cluster") && config.can_set_by_variable("initial-cluster-state"),
        "{} sets etcd's initial cluster with a flag or a config file, which a join cannot override. Set it with \
         environment variables",
        member.source_file
    );
    Ok(())
}

/// Returns the member's peer URL. Fails unless there is exactly one, and it fits the bundle and this host's addresses.
fn validated_peer_url(member: &LocalMember, cluster: &ManagedCluster) -> Result<EtcdUrl> {
    let peer_url = member.peer_url()?;
    if let Some(bundle) = &cluster.bundle {
        let bundle_member = bundle.manifest.plan.local_etcd_member();
        ensure!(
            bundle_member.is_some_and(|expected| expected.peer_url == peer_url),
            "etcd's peer URL is {peer_url}, which is not the one in the bundle. Run `joinwright-agent apply BUNDLE`"
        );
    }

    let is_host_name = peer_url.endpoint.address().is_none();
    ensure!(
        is_host_name || cluster.state_reader.is_on_this_host(&peer_url),
        "etcd's peer URL is {peer_url}, which is not this host's address"
    );
    Ok(peer_url)
}

/// Reads the value that `set_initial_cluster` wrote. Returns `None` unless systemd has loaded the drop-in too.
fn read_initial_cluster_override(unit: &Unit) -> Result<Option<String>> {
    let join_conf = files::read_text(ETCD_JOIN_CONF)?.unwrap_or_default();
    let has_drop_in = unit.files.iter().any(|file| file == ETCD_JOIN_DROP_IN);
    if !has_drop_in {
        return Ok(None);
    }

    let variables = parse_environment_file(&join_conf);
    Ok(last_variable(&variables, "ETCD_INITIAL_CLUSTER").map(|variable| variable.value.clone()))
}

fn write_with_header(path: &str, content: &str) -> Result<()> {
    let path = Path::new(path);
    let text = format!("# Written by `joinwright-agent etcd join`.\n{content}");
    durable::create_folder_with_parents(parent_folder(path), FileMode::PUBLIC_FOLDER)?;
    let owner = None;
    durable::write(path, text.as_bytes(), FileMode::PUBLIC, owner)
}
