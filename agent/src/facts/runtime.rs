//! Queries the container runtime over CRI, and reads containerd's configuration.

use std::path::Path;

use anyhow::Context;
use joinwright_model::text_file::TextFile;

use super::{FactError, FactResult, Facts};
use crate::host::containerd::{self, EffectiveConfig};
use crate::host::cri::{self, CriClient, CriReply, RuntimeInfo};
use crate::host::systemd::flag_value;
use crate::host::{block_on, exec, exec_cache, files};

/// The sockets at which kubeadm looks for a container runtime.
pub const KNOWN_CRI_SOCKETS: [&str; 3] = [
    "/var/run/containerd/containerd.sock",
    "/var/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
];

/// A container runtime's socket, and the result of querying it.
pub struct CriSocket {
    pub path: String,
    pub reply: CriReply,
}

/// Queries the socket that the kubelet is configured with. If there is none, queries each of [`KNOWN_CRI_SOCKETS`].
/// Sockets that do not exist are left out.
pub fn query_cri_sockets(facts: &Facts) -> FactResult<Vec<CriSocket>> {
    let mut sockets = Vec::new();
    for path in possible_sockets(facts)? {
        if files::exists(path)? {
            sockets.push(CriSocket {
                path: path.to_owned(),
                reply: block_on(cri::query(path))??,
            });
        }
    }
    Ok(sockets)
}

fn possible_sockets(facts: &Facts) -> FactResult<Vec<&str>> {
    Ok(match &facts.kubelet_config()?.runtime_socket {
        Some(configured) => vec![configured.as_str()],
        None => KNOWN_CRI_SOCKETS.to_vec(),
    })
}

impl Facts {
    /// Connects to the first container runtime that accepts a connection.
    pub fn connect_to_runtime(&self) -> FactResult<CriClient> {
        let mut attempts = possible_sockets(self)?.into_iter().map(CriClient::connect);
        let first_attempt = attempts.next().context("no socket is known")?;
        first_attempt
            .or_else(|error| attempts.find_map(Result::ok).ok_or(error))
            .map_err(runtime_does_not_answer)
    }

    /// Returns the socket of the first container runtime that replies.
    pub fn runtime_socket(&self) -> FactResult<&str> {
        let mut sockets = self.cri_sockets()?.iter();
        let socket = sockets.find(|socket| matches!(socket.reply, CriReply::Runtime(_)));
        Ok(&socket
            .context("no container runtime answers. See `joinwright-agent check --only runtime`")?
            .path)
    }

    /// Returns the first container runtime that replies. If none does, the error points to the check `runtime.cri`.
    pub fn runtime(&self) -> FactResult<&RuntimeInfo> {
        let sockets = self
            .cri_sockets()
            .map_err(|error| FactError::explained_by_check("runtime.cri", error.reason))?;
        for socket in sockets {
            if let CriReply::Runtime(runtime) = &socket.reply {
                return Ok(runtime);
            }
        }
        Err(FactError::explained_by_check(
            "runtime.cri",
            "no container runtime answers",
        ))
    }
}

/// Makes the error for a failed CRI request, which points to the check `runtime.cri`.
pub fn runtime_does_not_answer(error: anyhow::Error) -> FactError {
    FactError::explained_by_check(
        "runtime.cri",
        format!("the container runtime does not answer: {error:#}"),
    )
}

impl RuntimeInfo {
    pub fn is_containerd(&self) -> bool {
        self.name == "containerd"
    }

    /// Returns the runtime's cgroup driver. If the runtime does not report its driver over CRI, this looks in the
    /// configuration with which containerd is running.
    pub fn cgroup_driver(&self) -> Option<&'static str> {
        if self.reported_cgroup_driver.is_some() {
            return self.reported_cgroup_driver;
        }
        let section = &self.config["containerd"];
        let default_runtime = section["runtimes"].get(section["defaultRuntimeName"].as_str()?)?;
        let is_runc = default_runtime["runtimeType"]
            .as_str()?
            .starts_with("io.containerd.runc.");
        if !is_runc {
            return None;
        }
        Some(containerd::cgroup_driver_name(
            default_runtime["options"]["SystemdCgroup"] == true,
        ))
    }
}

/// containerd's config file, and the settings that result from it.
pub struct ContainerdConfig {
    /// Its text is empty if there is no such file.
    pub file: TextFile,
    /// The settings with defaults and imports applied. The error is containerd's own message about the file.
    pub effective: Result<EffectiveConfig, String>,
}

/// Reads containerd's configuration. Returns `None` if containerd is not installed.
pub fn read_containerd_config(facts: &Facts) -> FactResult<Option<ContainerdConfig>> {
    if exec::find_executable("containerd").is_none() {
        return Ok(None);
    }

    let command = match facts.units()?.get("containerd.service") {
        Some(unit) => unit.command()?,
        None => Vec::new(),
    };
    let path = containerd_config_path(&command);
    let file = files::read_text(path)?;
    let config_flag: &[&str] = if file.is_some() { &["--config", path] } else { &[] };
    let file = file.unwrap_or(TextFile::new(path, ""));

    let effective = match read_effective_config(&file, config_flag) {
        Ok(effective) => Ok(effective),
        // If containerd ran and failed, keep its message for the checks. Any other error is returned.
        Err(error) => Err(error.downcast::<exec::ExitError>()?.to_string()),
    };
    Ok(Some(ContainerdConfig { file, effective }))
}

/// Returns the path of the config file that containerd reads when it is started with `command`.
pub fn containerd_config_path(command: &[String]) -> &str {
    let flag = flag_value(command, "config").or(flag_value(command, "c"));
    flag.unwrap_or(containerd::CONFIG_PATH)
}

fn read_effective_config(file: &TextFile, config_flag: &[&str]) -> anyhow::Result<EffectiveConfig> {
    let dumped = run_config_command("dump", file, config_flag)?;
    // containerd 2 dumps version 3 of the config format. Its first releases use the settings of a file in an older
    // version, but leave them out of the dump.
    if dumped.is_v3 && containerd::is_before_v3(&file.text) {
        return Ok(run_config_command("migrate", file, config_flag).unwrap_or(dumped));
    }
    Ok(dumped)
}

/// Returns the settings that containerd would have with `file`, which need not be on the disk yet.
pub fn preview_effective_config(file: &TextFile) -> anyhow::Result<EffectiveConfig> {
    let dumped = EffectiveConfig::parse(&run_config_command_on_copy("dump", file)?)?;
    if dumped.is_v3 && containerd::is_before_v3(&file.text) {
        return EffectiveConfig::parse(&preview_migrated_config(file)?);
    }
    Ok(dumped)
}

/// Returns what `containerd config migrate` prints for `file`, which need not be on the disk yet.
pub fn preview_migrated_config(file: &TextFile) -> anyhow::Result<String> {
    run_config_command_on_copy("migrate", file)
}

fn run_config_command_on_copy(subcommand: &str, file: &TextFile) -> anyhow::Result<String> {
    let copy = tempfile::NamedTempFile::new()?;
    let folder = Path::new(&file.path).with_file_name("");
    std::fs::write(&copy, containerd::with_absolute_imports(&file.text, &folder)?)?;
    let path = copy.path().to_string_lossy();
    exec::output("containerd", &["--config", &path, "config", subcommand])
}

/// Runs `containerd config SUBCOMMAND`, and parses its output. The output is cached if the files on which it depends
/// are known.
fn run_config_command(subcommand: &str, file: &TextFile, config_flag: &[&str]) -> anyhow::Result<EffectiveConfig> {
    let arguments = [config_flag, &["config", subcommand]].concat();
    let output = match list_config_files(file) {
        Some(inputs) => exec_cache::output("containerd", &arguments, &inputs)?,
        None => exec::output("containerd", &arguments)?,
    };
    EffectiveConfig::parse(&output)
}

/// Lists this config file and those that it imports. Returns `None` if the list is not certain, as when an imported
/// file may import others.
pub fn list_config_files(file: &TextFile) -> Option<Vec<String>> {
    let mut paths = vec![file.path.clone()];
    for pattern in containerd::import_patterns(&file.text)? {
        for path in glob::glob(&pattern).ok()? {
            let imported = files::read_required(path.ok()?.to_str()?).ok()?;
            if imported.text.contains("imports") {
                return None;
            }
            paths.push(imported.path);
        }
    }
    Some(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_files_of_config_importing(pattern: &str) -> Option<Vec<String>> {
        list_config_files(&TextFile::new("main", format!("imports = ['{pattern}']")))
    }

    #[test]
    fn imported_files_are_listed_unless_the_list_is_uncertain() {
        let folder = tempfile::tempdir().unwrap();
        let imported = folder.path().join("a.toml").display().to_string();
        let pattern = imported.replace("a.toml", "*.toml");

        std::fs::write(&imported, "version = 2").unwrap();
        assert!(list_files_of_config_importing(&pattern).unwrap().contains(&imported));

        std::fs::write(&imported, "imports = ['/more.toml']").unwrap();
        assert_eq!(list_files_of_config_importing(&pattern), None);
        assert_eq!(list_files_of_config_importing("relative.toml"), None);
        assert_eq!(list_files_of_config_importing("/[^a].toml"), None);
    }
}
