//! The container runtime: what it answers, and what its config says.

use joinwright_model::text_file::TextFile;

use super::{Fact, FactError, Facts};
use crate::host::containerd;
use crate::host::containerd::Effective;
use crate::host::cri;
use crate::host::cri::{Answer, Runtime};
use crate::host::systemd::flag;
use crate::host::{answers, block_on, files, program};

/// Where kubeadm looks.
pub const KNOWN_SOCKETS: [&str; 3] = [
    "/var/run/containerd/containerd.sock",
    "/var/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
];

pub struct Socket {
    pub path: String,
    pub answer: Answer,
}

pub fn sockets(facts: &Facts) -> Fact<Vec<Socket>> {
    let configured = facts.kubelet()?.runtime_socket.as_deref();
    let mut sockets = Vec::new();
    for path in configured.map_or(KNOWN_SOCKETS.to_vec(), |path| vec![path]) {
        if files::exists(path)? {
            sockets.push(Socket {
                path: path.to_owned(),
                answer: block_on(cri::ask(path))??,
            });
        }
    }
    Ok(sockets)
}

pub struct Containerd {
    /// Empty if there is no such file.
    pub file: TextFile,
    /// The error is containerd's own complaint about the file.
    pub effective: Result<Effective, String>,
}

/// Every file that containerd would read for this config, if that is plain to see.
fn config_files(file: &TextFile) -> Option<Vec<String>> {
    let mut paths = vec![file.path.clone()];
    for pattern in containerd::imports(&file.text)? {
        for path in glob::glob(&pattern).ok()? {
            let imported = files::required(path.ok()?.to_str()?).ok()?;
            paths.push(Some(imported).filter(|it| !it.text.contains("imports"))?.path);
        }
    }
    Some(paths)
}

pub fn containerd(facts: &Facts) -> Fact<Option<Containerd>> {
    if program::find("containerd").is_none() {
        return Ok(None);
    }
    let command = facts
        .units()?
        .get("containerd.service")
        .map(|unit| unit.command())
        .transpose()?
        .unwrap_or_default();
    let path = flag(&command, "config")
        .or(flag(&command, "c"))
        .unwrap_or(containerd::CONFIG);
    let file = files::text(path)?;
    let named: &[&str] = if file.is_some() { &["--config", path] } else { &[] };
    let file = file.unwrap_or(TextFile::new(path, ""));
    let ask = |how| {
        let arguments = [named, &["config", how]].concat();
        Effective::parse(&match config_files(&file) {
            Some(inputs) => answers::ask("containerd", &arguments, &inputs)?,
            None => program::ask("containerd", &arguments)?,
        })
    };
    // The first releases of containerd 2 run with an older file's settings, and leave them out of the dump.
    let effective = ask("dump").map(|dump| {
        if dump.is_v3 && containerd::is_before_v3(&file.text) {
            ask("migrate").unwrap_or(dump)
        } else {
            dump
        }
    });
    let effective = match effective {
        Ok(effective) => Ok(effective),
        Err(error) => Err(error.downcast::<program::Complaint>()?.to_string()),
    };
    Ok(Some(Containerd { file, effective }))
}

impl Facts {
    pub fn runtime(&self) -> Fact<&Runtime> {
        let sockets = self
            .sockets()
            .map_err(|unread| FactError::after("runtime.cri", unread.reason))?;
        let mut running = sockets.iter().filter_map(|socket| match &socket.answer {
            Answer::Runtime(runtime) => Some(runtime.as_ref()),
            _ => None,
        });
        running
            .next()
            .ok_or(FactError::after("runtime.cri", "no container runtime answers"))
    }
}

impl Runtime {
    pub fn is_containerd(&self) -> bool {
        self.name == "containerd"
    }

    /// The cgroup driver in force.
    pub fn driver(&self) -> Option<&'static str> {
        self.told_driver.or_else(|| {
            let section = &self.config["containerd"];
            let runtime = section["runtimes"].get(section["defaultRuntimeName"].as_str()?)?;
            let is_runc = runtime["runtimeType"].as_str()?.starts_with("io.containerd.runc.");
            is_runc.then(|| containerd::driver(runtime["options"]["SystemdCgroup"] == true))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imported_files_count_as_the_config() {
        let folder = tempfile::tempdir().unwrap();
        let imported = folder.path().join("a.toml").display().to_string();
        let of = |pattern: &str| config_files(&TextFile::new("main", format!("imports = ['{pattern}']")));
        let pattern = imported.replace("a.toml", "*.toml");
        std::fs::write(&imported, "version = 2").unwrap();
        assert!(of(&pattern).unwrap().contains(&imported));
        std::fs::write(&imported, "imports = ['/more.toml']").unwrap();
        assert_eq!(
            [of(&pattern), of("relative.toml"), of("/[^a].toml")],
            [None, None, None]
        );
    }
}
