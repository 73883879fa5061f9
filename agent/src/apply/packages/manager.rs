//! What apt and dnf have in common.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use joinwright_common::diff::showable;
use joinwright_common::durable;
use joinwright_common::exit::Exit;
use joinwright_common::files::folder_of;
use joinwright_model::bundle::Mode;
use joinwright_model::join;
use joinwright_model::packages::{Format, Repository};

use super::needs::Choice;
use super::{apt, dnf};
use crate::host::progress::record;
use crate::host::{files, program};
use crate::retry::time_is_up;

pub const HEADER: &str = "# Written by `joinwright-agent bootstrap`.\n";
const LAST_LINES: usize = 8;
/// How apt, and then dnf, say that a server may answer later.
#[rustfmt::skip]
const OUTAGES: [&str; 15] = [
    "Could not connect", "Unable to connect", "Cannot initiate the connection", "Temporary failure resolving",
    "Could not resolve", "Connection failed", "Connection timed out", " 500 ", " 502 ", " 503 ", " 504 ",
    "Curl error (6)", "Curl error (7)", "Curl error (28)", "Status code: 50",
];
const PAUSE: Duration = Duration::from_secs(3);

pub trait Manager {
    fn format(&self) -> Format;
    fn owns(&self, program: &str) -> bool;
    /// The file that `add` writes.
    fn sources(&self) -> &'static str;
    fn add(&self, runner: &Runner, repositories: &[&Repository]) -> Result<()>;
    /// Returns its complaints. Another repository's fault need not matter.
    fn refresh(&self, runner: &Runner) -> Result<Vec<String>>;
    fn offers(&self, runner: &Runner, name: &str) -> Result<Vec<String>>;
    /// Also holds them. `is_resumed` work may have been cut off.
    fn install(&self, runner: &Runner, choices: &[Choice], is_resumed: bool) -> Result<()>;
}

/// By the distribution, since each family can install the other's tools.
pub fn of_host() -> Result<Option<&'static dyn Manager>> {
    let file = files::text("/etc/os-release")?
        .or(files::text("/usr/lib/os-release")?)
        .unwrap_or_default();
    let settings = joinwright_model::systemd::environment_file(&file);
    let mut ids = settings
        .iter()
        .filter(|it| ["ID", "ID_LIKE"].contains(&&*it.key))
        .flat_map(|it| it.value.split(' '));
    Ok(ids.find_map(|id| match id {
        "debian" | "ubuntu" => Some(&apt::Apt as &dyn Manager),
        "rhel" | "centos" | "fedora" => Some(&dnf::Dnf),
        _ => None,
    }))
}

/// Also makes its folder.
pub fn write(path: &str, content: impl AsRef<[u8]>) -> Result<()> {
    durable::make_folders(folder_of(Path::new(path)), Mode::PUBLIC_FOLDER)?;
    durable::write(Path::new(path), content.as_ref(), Mode::PUBLIC, None)
}

/// Runs a package manager's programs, with the cluster's proxy and bootstrap's deadline.
pub struct Runner {
    pub variables: Vec<(String, String)>,
    pub deadline: Instant,
}

impl Runner {
    /// Whether it succeeded, and its lines. At a first boot, the system's own updates often hold the lock.
    pub fn attempt(&self, name: &str, arguments: &[&str]) -> Result<(bool, Vec<String>)> {
        let mut has_told = false;
        loop {
            let mut lines = Vec::new();
            let ended = program::follow_with(&self.variables, name, arguments, self.deadline, |line| {
                let line = showable(line.as_bytes()).unwrap_or_default();
                lines.extend(Some(line.trim().to_owned()).filter(|line| !line.is_empty()));
            })?;
            let is_lock = |line: &&String| {
                ["Could not get lock", "locked by another"]
                    .iter()
                    .any(|it| line.contains(it))
            };
            match (ended, lines.iter().find(is_lock)) {
                (Some(false), Some(lock)) if Instant::now() + Duration::from_secs(2) < self.deadline => {
                    if !std::mem::replace(&mut has_told, true) {
                        record(&format!("waiting, because {name} says: {lock}"));
                    }
                    std::thread::sleep(Duration::from_secs(1));
                }
                (None, _) | (Some(false), Some(_)) => {
                    return Err(time_is_up(&format!("{name} had come to:{}", last(&lines))));
                }
                (Some(succeeded), _) => return Ok((succeeded, lines)),
            }
        }
    }

    /// Repeats `work` while a repository is out of reach. A first boot may be earlier than the network.
    pub fn outlast<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let mut outage = None;
        loop {
            let (error, said) = match work() {
                Ok(done) => return Ok(done),
                Err(error) => (Exit::of(&error), format!("{error:#}")),
            };
            match said
                .lines()
                .find(|line| OUTAGES.iter().any(|words| line.contains(words)))
            {
                _ if error == Exit::Undetermined => {}
                Some(line) => {
                    if outage.replace(said.clone()).is_none() {
                        record(&format!(
                            "waiting, because a repository is out of reach: {}",
                            line.trim()
                        ));
                    }
                }
                None => return Err(error.error(said)),
            }
            if error == Exit::Undetermined || Instant::now() + PAUSE >= self.deadline {
                let waited = outage.map(|it| time_is_up(&format!("It was waiting, because {it}")));
                return Err(waited.unwrap_or_else(|| Exit::Undetermined.error(said)));
            }
            std::thread::sleep(PAUSE);
        }
    }

    pub fn run(&self, name: &str, arguments: &[&str]) -> Result<Vec<String>> {
        match self.attempt(name, arguments)? {
            (true, lines) => Ok(lines),
            (false, lines) => bail!("{name} failed. Its last lines:{}", last(&lines)),
        }
    }
}

pub fn last(lines: &[String]) -> String {
    join(
        lines[lines.len().saturating_sub(LAST_LINES)..]
            .iter()
            .map(|line| format!("\n  {line:.500}")),
        "",
    )
}
