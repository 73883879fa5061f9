//! Reads the settings of the etcd member that this host is set up to run, under systemd or in a static pod.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use joinwright_model::etcd::{ConfigProblem, EtcdConfig};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{self as unit_file, Setting};
use joinwright_model::text_file::{LocatedText, TextFile};
use joinwright_model::versions::Version;

use super::data_dir::DataDirs;
use super::member::parse_urls;
use super::wal::StoredIds;
use crate::host::systemd::{self, Unit};
use crate::host::{exec_cache, files};
use crate::kube::kubeadm::Component;

/// The name of etcd's systemd unit.
pub const UNIT: &str = "etcd.service";

/// Reads the files that configure etcd's unit, and leaves out any that cannot be read.
pub fn read_config_files(unit: &Unit) -> Vec<TextFile> {
    let mut config_files = unit.read_all_files().unwrap_or_default();
    let command = unit.command().unwrap_or_default();
    config_files.extend(systemd::flag_value(&command, "config-file").and_then(|path| files::read_required(path).ok()));
    config_files
}

/// What starts the member: a systemd unit, or the kubelet from a static pod.
#[derive(Debug, Clone)]
pub enum Supervisor {
    Unit { user: String, working_directory: String },
    Pod(StaticPod),
}

/// This host's member, as its unit or static pod configures it.
#[derive(Debug, Clone)]
pub struct LocalMember {
    /// The path of the unit file, or of the static pod's manifest.
    pub source_file: String,
    pub supervisor: Supervisor,
    /// The settings that etcd gets from its flags, environment variables and config file.
    pub config: EtcdConfig,
}

impl LocalMember {
    /// Reads the member that etcd.service runs. Returns `None` if that unit is missing or masked.
    pub fn from_installed_unit() -> Result<Option<Self>> {
        match find_unit()? {
            Some(etcd_unit) => Self::from_unit(&etcd_unit).map(Some),
            None => Ok(None),
        }
    }

    /// Reads the member that a systemd unit runs.
    pub fn from_unit(unit: &Unit) -> Result<Self> {
        let settings = unit.settings()?;
        let variables = unit.environment()?;
        let command = unit_file::service_command(&settings, &variables);
        let source_file = unit.files.first().unwrap_or(&unit.name).clone();
        let supervisor = unit_supervisor(&settings);
        let minor_version = installed_minor_version(&command);

        let mut member = Self::read(source_file, supervisor, &command, &variables, minor_version)?;
        member.config.problems.extend(missing_environment_files(&settings));
        Ok(member)
    }

    /// Reads the member that kubeadm's static pod runs. Returns `None` if there is no such pod.
    pub fn from_static_pod() -> Result<Option<Self>> {
        let manifest = files::read_text(&Component::Etcd.manifest_path())?;
        manifest.as_ref().map(Self::from_manifest).transpose()
    }

    /// Reads the member that a static pod's manifest describes.
    pub fn from_manifest(manifest: &TextFile) -> Result<Self> {
        let pod = StaticPod::parse(manifest, "etcd").map_err(anyhow::Error::msg)?;
        let name_and_tag = pod.image.rsplit('/').next();
        let minor_version = name_and_tag.and_then(Version::find_in).map(|version| version.minor);
        let source_file = manifest.path.clone();
        let supervisor = Supervisor::Pod(pod.clone());

        Self::read(source_file, supervisor, &pod.command, &pod.variables, minor_version)
    }

    /// Reads the settings from etcd's command line and environment, and from a config file if `config-file` is set.
    fn read(
        source_file: String,
        supervisor: Supervisor,
        command: &[LocatedText],
        variables: &[Setting],
        minor_version: Option<u32>,
    ) -> Result<Self> {
        let config = EtcdConfig::from_command(command, variables, minor_version).with_context(|| {
            format!("{source_file} starts etcd through another program, so its settings cannot be read")
        })?;
        let member = Self {
            source_file,
            supervisor,
            config,
        };

        let Some(setting) = member.config.get("config-file") else {
            return Ok(member);
        };
        let path = member.host_path("config-file").with_context(|| {
            format!(
                "{} names a config file that exists only in the container",
                setting.location
            )
        })?;
        let file = files::read_required(&path).with_context(|| format!("{} names a config file", setting.location))?;
        Ok(Self {
            config: member
                .config
                .with_config_file(&file)
                .map_err(|reason| anyhow!(reason))?,
            ..member
        })
    }

    /// Converts a path as etcd sees it to a path on the host. Returns `None` if it exists only in the container.
    fn to_host_path(&self, path: &str) -> Option<String> {
        match &self.supervisor {
            Supervisor::Pod(pod) => pod.to_host_path(path),
            Supervisor::Unit { working_directory, .. } => {
                let normalised: PathBuf = Path::new(working_directory).join(path).components().collect();
                normalised.to_str().map(str::to_owned)
            }
        }
    }

    /// Returns the path on the host of the file that a setting names.
    pub fn host_path(&self, flag: &str) -> Option<String> {
        self.to_host_path(self.config.text(flag)?)
    }

    /// Returns where the member keeps its data, or `None` if that is inside the container and not on the host.
    pub fn data_dirs(&self) -> Option<DataDirs> {
        let data_dir = self.to_host_path(&self.config.data_dir())?;
        let mut dirs = DataDirs::with_default_wal(&data_dir);
        if self.config.get("wal-dir").is_some() {
            dirs.wal = self.host_path("wal-dir")?;
        }
        Some(dirs)
    }

    /// Returns the member's peer URL. Fails unless there is exactly one.
    pub fn peer_url(&self) -> Result<EtcdUrl> {
        match self.urls("initial-advertise-peer-urls").as_slice() {
            [url] => Ok(url.clone()),
            _ => bail!("etcd's initial-advertise-peer-urls must have exactly one URL"),
        }
    }

    /// Returns the URLs that a setting lists.
    pub fn urls(&self, flag: &str) -> Vec<EtcdUrl> {
        parse_urls(self.config.list(flag))
    }
}

/// Returns etcd.service, or `None` if it is missing or masked, or systemd is not running.
pub fn find_unit() -> Result<Option<Unit>> {
    if !systemd::is_running() {
        return Ok(None);
    }
    let units = systemd::show_units(&[UNIT])?;
    Ok(units.into_iter().find(|unit| unit.exists() && !unit.is_masked()))
}

/// Reads the cluster's and the member's id from the write-ahead log (WAL) that belongs to `data_dir`.
///
/// If `data_dir` has a database but no WAL, the WAL is looked for in the `wal-dir` of etcd.service.
pub fn read_stored_ids_in(data_dir: &str) -> Result<Option<StoredIds>> {
    let default_dirs = DataDirs::with_default_wal(data_dir);
    let has_database_without_wal =
        !files::exists(&default_dirs.wal)? && files::exists(&format!("{data_dir}/member/snap/db"))?;
    if !has_database_without_wal {
        return default_dirs.read_stored_ids();
    }

    match LocalMember::from_installed_unit()?.and_then(|member| member.data_dirs()) {
        Some(configured_dirs) if configured_dirs.data == data_dir => configured_dirs.read_stored_ids(),
        _ => default_dirs.read_stored_ids(),
    }
}

/// Reads the user and the working directory from a unit's settings, with systemd's defaults.
fn unit_supervisor(settings: &[Setting]) -> Supervisor {
    let value_of = |key| unit_file::last_setting(settings, "Service", key).map(|setting| setting.value.as_str());
    let user = value_of("User").filter(|user| !user.is_empty()).unwrap_or("root");
    let working_directory = value_of("WorkingDirectory").unwrap_or("/").trim_start_matches('-');
    Supervisor::Unit {
        user: user.to_owned(),
        working_directory: working_directory.to_owned(),
    }
}

/// Returns a failure for each `EnvironmentFile=` that the unit requires and that does not exist.
fn missing_environment_files(settings: &[Setting]) -> Vec<ConfigProblem> {
    let mut failures = Vec::new();
    for file in unit_file::assignments_to_list_key(settings, "Service", "EnvironmentFile") {
        let is_optional = file.value.starts_with('-');
        if !is_optional && systemd::find_environment_files(&file.value).is_empty() {
            let summary = format!("systemd does not start etcd, because there is no {}", file.value);
            failures.push(ConfigProblem::new(
                Status::Fail,
                summary,
                &[&file.location],
                "Restore the file.",
            ));
        }
    }
    failures
}

/// Returns the minor version from `etcd --version`. Returns `None` if `command` starts any program other than etcd.
fn installed_minor_version(command: &[LocatedText]) -> Option<u32> {
    let program = command.first()?.text.as_str();
    if program != "etcd" && !program.ends_with("/etcd") {
        return None;
    }
    let no_input_files: &[String] = &[];
    let output = exec_cache::output(program, &["--version"], no_input_files).ok()?;
    Version::find_in(&output).map(|version| version.minor)
}
