//! The member that this host is set up to run, under systemd or in a static pod.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use joinwright_model::etcd::{Config, Remark};
use joinwright_model::net::EtcdUrl;
use joinwright_model::report::Status;
use joinwright_model::static_pod::StaticPod;
use joinwright_model::systemd::{self as syntax, Setting};
use joinwright_model::text_file::Located;
use joinwright_model::versions::Version;

use super::parse_urls;
use super::wal;
use super::wal::Stored;
use crate::host::systemd;
use crate::host::systemd::Unit;
use crate::host::{answers, files};
use crate::kube::kubeadm::{MANIFESTS, static_pod};

pub const UNIT: &str = "etcd.service";

#[derive(Debug, Clone)]
pub enum Runner {
    Unit { user: String, working_directory: String },
    Pod(StaticPod),
}

#[derive(Debug, Clone)]
pub struct Local {
    /// The unit's file, or the manifest.
    pub source: String,
    pub runner: Runner,
    pub config: Config,
}

/// On the host.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folders {
    pub data: String,
    pub log: String,
}

impl Folders {
    pub fn within(data: &str) -> Self {
        Self {
            data: data.to_owned(),
            log: format!("{data}/member/wal"),
        }
    }

    pub fn stored(&self) -> Result<Option<Stored>> {
        wal::read(&self.log)
    }

    /// An entry that the log has reached at least. Its files, and etcd's own snapshots, are named after one.
    pub fn reached(&self) -> Result<u64> {
        let names = [
            files::names(&self.log)?,
            files::names(&format!("{}/member/snap", self.data))?,
        ]
        .concat();
        let index = |name: &String| u64::from_str_radix(name.split(['-', '.']).nth(1)?, 16).ok();
        Ok(names.iter().filter_map(index).max().unwrap_or(0))
    }
}

/// Whose data is in this data directory, also where the unit keeps the log apart.
pub fn stored_in(data: &str) -> Result<Option<Stored>> {
    let usual = Folders::within(data);
    if files::exists(&usual.log)? || !files::exists(&format!("{data}/member/snap/db"))? {
        return usual.stored();
    }
    let configured = Local::of_installed_unit()?.and_then(|local| local.folders());
    configured
        .filter(|folders| folders.data == data)
        .unwrap_or(usual)
        .stored()
}

/// `None` if there is none, or it is masked.
pub fn unit() -> Result<Option<Unit>> {
    let units = if systemd::is_running() {
        systemd::units(&[UNIT])?
    } else {
        Vec::new()
    };
    Ok(units.into_iter().find(|unit| unit.exists() && !unit.is_masked()))
}

/// That of the program which the unit names.
fn installed_minor(command: &[Located]) -> Option<u32> {
    let name = command
        .first()
        .map(|word| word.text.as_str())
        .filter(|name| *name == "etcd" || name.ends_with("/etcd"));
    Version::find_in(&answers::ask(name?, &["--version"], &[]).ok()?).map(|version| version.minor)
}

impl Local {
    pub fn of_installed_unit() -> Result<Option<Self>> {
        unit()?.map(|unit| Self::of_unit(&unit)).transpose()
    }

    pub fn of_unit(unit: &Unit) -> Result<Self> {
        let settings = unit.settings()?;
        let (variables, value) = (unit.environment()?, |key| {
            syntax::last(&settings, "Service", key).map(|it| it.value.as_str())
        });
        let command = syntax::command(&settings, &variables);
        let runner = Runner::Unit {
            user: value("User")
                .filter(|user| !user.is_empty())
                .unwrap_or("root")
                .to_owned(),
            working_directory: value("WorkingDirectory")
                .unwrap_or("/")
                .trim_start_matches('-')
                .to_owned(),
        };
        let source = unit.files.first().cloned().unwrap_or_else(|| unit.name.clone());
        let mut local = Self::read(source, runner, &command, &variables, installed_minor(&command))?;
        for file in syntax::list(&settings, "Service", "EnvironmentFile") {
            if !file.value.starts_with('-') && systemd::matching(&file.value).is_empty() {
                let summary = format!("systemd does not start etcd, because there is no {}", file.value);
                local
                    .config
                    .remarks
                    .push(Remark::new(Status::Fail, summary, &[&file.place], "Restore the file."));
            }
        }
        Ok(local)
    }

    pub fn of_pod() -> Result<Option<Self>> {
        let Some(pod) = static_pod("etcd")? else {
            return Ok(None);
        };
        let minor = pod
            .image
            .rsplit('/')
            .next()
            .and_then(Version::find_in)
            .map(|version| version.minor);
        Self::read(
            format!("{MANIFESTS}/etcd.yaml"),
            Runner::Pod(pod.clone()),
            &pod.command,
            &pod.variables,
            minor,
        )
        .map(Some)
    }

    fn read(
        source: String,
        runner: Runner,
        command: &[Located],
        variables: &[Setting],
        minor: Option<u32>,
    ) -> Result<Self> {
        let config = Config::read(command, variables, minor)
            .with_context(|| format!("{source} starts etcd through another program, so its settings cannot be read"))?;
        let local = Self { source, runner, config };
        let Some(named) = local.config.get("config-file") else {
            return Ok(local);
        };
        let path = local
            .path("config-file")
            .with_context(|| format!("{} names a file in the container", named.place))?;
        let file = files::required(&path).with_context(|| format!("{} names a config file", named.place))?;
        Ok(Self {
            config: local.config.with_file(&file).map_err(|why| anyhow!(why))?,
            ..local
        })
    }

    fn on_host(&self, path: &str) -> Option<String> {
        match &self.runner {
            Runner::Pod(pod) => pod.on_host(path),
            Runner::Unit { working_directory, .. } => Path::new(working_directory)
                .join(path)
                .components()
                .collect::<std::path::PathBuf>()
                .to_str()
                .map(Into::into),
        }
    }

    /// Where the file that this setting names lies on the host.
    pub fn path(&self, flag: &str) -> Option<String> {
        self.on_host(self.config.text(flag)?)
    }

    /// `None` if the data goes with the container.
    pub fn folders(&self) -> Option<Folders> {
        let usual = Folders::within(&self.on_host(&self.config.data_dir())?);
        if self.config.get("wal-dir").is_none() {
            Some(usual)
        } else {
            Some(Folders {
                log: self.path("wal-dir")?,
                ..usual
            })
        }
    }

    pub fn urls(&self, flag: &str) -> Vec<EtcdUrl> {
        parse_urls(self.config.list(flag))
    }
}
