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

use super::requirements::Choice;
use super::{apt, dnf};
use crate::host::{files, program};
use crate::retry::timed_out;
use crate::retry::{Retry, RetryError};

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
/// How apt and dpkg say that another process is using them.
const LOCK_MESSAGES: [&str; 2] = ["Could not get lock", "locked by another"];
const LOCK_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The first line that contains one of `phrases`.
fn find_line<'a>(mut lines: impl Iterator<Item = &'a str>, phrases: &[&str]) -> Option<&'a str> {
    lines.find(|line| phrases.iter().any(|phrase| line.contains(phrase)))
}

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
        let stopped_early = |lines: &[String]| timed_out(&format!("{name} had come to:{}", last(lines)));
        let mut lines = Vec::new();
        let result = self.retry(LOCK_RETRY_PAUSE).run(|| {
            lines.clear();
            let ended = program::follow_with(&self.variables, name, arguments, self.deadline, |line| {
                let line = showable(line.as_bytes()).unwrap_or_default();
                if !line.trim().is_empty() {
                    lines.push(line.trim().to_owned());
                }
            })?;
            let Some(succeeded) = ended else {
                return Err(stopped_early(&lines).into());
            };
            match find_line(lines.iter().map(String::as_str), &LOCK_MESSAGES) {
                Some(line) if !succeeded => Err(RetryError::Transient(format!("{name} says: {line}"))),
                _ => Ok(succeeded),
            }
        });
        match result {
            Ok(succeeded) => Ok((succeeded, lines)),
            Err(RetryError::Transient(_)) => Err(stopped_early(&lines)),
            Err(RetryError::Fatal(error)) => Err(error),
        }
    }

    /// Stops one pause before the deadline, so that the last attempt has time to print why it fails.
    fn retry(&self, pause: Duration) -> Retry {
        Retry::until(self.deadline.checked_sub(pause).unwrap_or(self.deadline)).every(pause)
    }

    /// Repeats `work` while a repository is out of reach. A first boot may be earlier than the network.
    pub fn outlast<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let mut last_outage = None;
        let result = self.retry(PAUSE).run(|| {
            let error = match work() {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let message = format!("{error:#}");
            match find_line(message.lines(), &OUTAGES) {
                Some(line) if Exit::of(&error) != Exit::Undetermined => {
                    let reason = format!("a repository is out of reach: {}", line.trim());
                    last_outage = Some(message);
                    Err(RetryError::Transient(reason))
                }
                _ => Err(error.into()),
            }
        });
        // If the deadline cut an attempt short, the outage before it is the cause to report.
        result.map_err(|error| match (error, last_outage) {
            (RetryError::Fatal(error), _) if Exit::of(&error) != Exit::Undetermined => error,
            (_, Some(outage)) => RetryError::Transient(outage).into_resumable_error(),
            (error, None) => error.into_resumable_error(),
        })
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
