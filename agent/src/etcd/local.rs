//! Reads the settings of the etcd member that this host is set up to run, under systemd or in a static pod.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use joinwright_model::etcd::{Config, Remark};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{self as unit_file, Setting};
use joinwright_model::text_file::Located;
use joinwright_model::versions::Version;

use super::data_dir::Folders;
use super::member::parse_urls;
use super::wal::Stored;
use crate::host::systemd::{self, Unit};
use crate::host::{answers, files};
use crate::kube::kubeadm::{MANIFESTS, static_pod};

/// The name of etcd's systemd unit.
pub const UNIT: &str = "etcd.service";

/// What starts the member: a systemd unit, or the kubelet from a static pod.
#[derive(Debug, Clone)]
//@rename Supervisor
pub enum Runner {
    Unit { user: String, working_directory: String },
    Pod(StaticPod),
}

/// This host's member, as its unit or static pod configures it.
#[derive(Debug, Clone)]
//@rename LocalMember
pub struct Local {
    /// The path of the unit file, or of the static pod's manifest.
    //@rename source_file
    pub source: String,
    //@rename supervisor
    pub runner: Runner,
    /// The settings that etcd gets from its flags, environment variables and config file.
    pub config: Config,
}

impl Local {
    /// Reads the member that etcd.service runs. Returns `None` if that unit is missing or masked.
    //@rename from_installed_unit
    pub fn of_installed_unit() -> Result<Option<Self>> {
        match unit()? {
            Some(etcd_unit) => Self::of_unit(&etcd_unit).map(Some),
            None => Ok(None),
        }
    }

    /// Reads the member that a systemd unit runs.
    //@rename from_unit
    pub fn of_unit(unit: &Unit) -> Result<Self> {
        let settings = unit.settings()?;
        let variables = unit.environment()?;
        let command = unit_file::command(&settings, &variables);
        let source_file = unit.files.first().unwrap_or(&unit.name).clone();
        let supervisor = unit_supervisor(&settings);
        let minor_version = installed_minor_version(&command);

        let mut member = Self::read(source_file, supervisor, &command, &variables, minor_version)?;
        member.config.remarks.extend(missing_environment_files(&settings));
        Ok(member)
    }

    /// Reads the member that kubeadm's static pod runs. Returns `None` if there is no such pod.
    //@rename from_static_pod
    pub fn of_pod() -> Result<Option<Self>> {
        let Some(pod) = static_pod("etcd")? else {
            return Ok(None);
        };
        let name_and_tag = pod.image.rsplit('/').next();
        let minor_version = name_and_tag.and_then(Version::find_in).map(|version| version.minor);
        let source_file = format!("{MANIFESTS}/etcd.yaml");
        let supervisor = Runner::Pod(pod.clone());

        Self::read(source_file, supervisor, &pod.command, &pod.variables, minor_version).map(Some)
    }

    /// Reads the settings from etcd's command line and environment, and from the config file if those name one.
    fn read(
        source_file: String,
        supervisor: Runner,
        command: &[Located],
        variables: &[Setting],
        minor_version: Option<u32>,
    ) -> Result<Self> {
        let config = Config::read(command, variables, minor_version).with_context(|| {
            format!("{source_file} starts etcd through another program, so its settings cannot be read")
        })?;
        let member = Self {
            source: source_file,
            runner: supervisor,
            config,
        };

        let Some(setting) = member.config.get("config-file") else {
            return Ok(member);
        };
        let path = member.path("config-file").with_context(|| {
            format!(
                "{} names a config file that exists only in the container",
                setting.place
            )
        })?;
        let file = files::required(&path).with_context(|| format!("{} names a config file", setting.place))?;
        Ok(Self {
            config: member.config.with_file(&file).map_err(|reason| anyhow!(reason))?,
            ..member
        })
    }

    /// Converts a path as etcd sees it to a path on the host. Returns `None` if it exists only in the container.
    fn to_host_path(&self, path: &str) -> Option<String> {
        match &self.runner {
            Runner::Pod(pod) => pod.on_host(path),
            Runner::Unit { working_directory, .. } => {
                let normalised: PathBuf = Path::new(working_directory).join(path).components().collect();
                normalised.to_str().map(str::to_owned)
            }
        }
    }

    /// Returns the path on the host of the file that a setting names.
    //@rename host_path
    pub fn path(&self, flag: &str) -> Option<String> {
        self.to_host_path(self.config.text(flag)?)
    }

    /// Returns where the member keeps its data, or `None` if that is inside the container and not on the host.
    //@rename data_dirs
    pub fn folders(&self) -> Option<Folders> {
        let data_dir = self.to_host_path(&self.config.data_dir())?;
        let mut dirs = Folders::within(&data_dir);
        if self.config.get("wal-dir").is_some() {
            dirs.log = self.path("wal-dir")?;
        }
        Some(dirs)
    }

    /// Returns the URLs that a setting lists.
    pub fn urls(&self, flag: &str) -> Vec<EtcdUrl> {
        parse_urls(self.config.list(flag))
    }
}

/// Returns etcd.service, or `None` if it is missing or masked, or systemd is not running.
//@rename find_unit
pub fn unit() -> Result<Option<Unit>> {
    if !systemd::is_running() {
        return Ok(None);
    }
    let units = systemd::units(&[UNIT])?;
    Ok(units.into_iter().find(|unit| unit.exists() && !unit.is_masked()))
}

/// Reads the cluster's and the member's id for a data directory, even if etcd.service has a separate `wal-dir`.
//@rename read_stored_ids_in
pub fn stored_in(data_dir: &str) -> Result<Option<Stored>> {
    let default_dirs = Folders::within(data_dir);
    let has_database_without_wal =
        !files::exists(&default_dirs.log)? && files::exists(&format!("{data_dir}/member/snap/db"))?;
    if !has_database_without_wal {
        return default_dirs.stored();
    }

    match Local::of_installed_unit()?.and_then(|member| member.folders()) {
        Some(configured_dirs) if configured_dirs.data == data_dir => configured_dirs.stored(),
        _ => default_dirs.stored(),
    }
}

/// Reads the user and the working directory from a unit's settings, with systemd's defaults.
fn unit_supervisor(settings: &[Setting]) -> Runner {
    let value_of = |key| unit_file::last(settings, "Service", key).map(|setting| setting.value.as_str());
    let user = value_of("User").filter(|user| !user.is_empty()).unwrap_or("root");
    let working_directory = value_of("WorkingDirectory").unwrap_or("/").trim_start_matches('-');
    Runner::Unit {
        user: user.to_owned(),
        working_directory: working_directory.to_owned(),
    }
}

/// Returns a failure for each `EnvironmentFile=` that the unit requires and that does not exist.
fn missing_environment_files(settings: &[Setting]) -> Vec<Remark> {
    let mut failures = Vec::new();
    for file in unit_file::list(settings, "Service", "EnvironmentFile") {
        let is_optional = file.value.starts_with('-');
        if !is_optional && systemd::matching(&file.value).is_empty() {
            let summary = format!("systemd does not start etcd, because there is no {}", file.value);
            failures.push(Remark::new(Status::Fail, summary, &[&file.place], "Restore the file."));
        }
    }
    failures
}

/// Asks the program that a unit starts for its minor version, if that program is etcd itself.
fn installed_minor_version(command: &[Located]) -> Option<u32> {
    let program = command.first()?.text.as_str();
    if program != "etcd" && !program.ends_with("/etcd") {
        return None;
    }
    let output = answers::ask(program, &["--version"], &[]).ok()?;
    Version::find_in(&output).map(|version| version.minor)
}
