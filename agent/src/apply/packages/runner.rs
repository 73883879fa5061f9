//! Runs a package manager's commands, and retries while its lock is held or a repository is unreachable.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use joinwright_common::diff::redact_secrets;
use joinwright_common::exit::Exit;
use joinwright_model::paths::PROXY_ENV;
use joinwright_model::systemd::parse_environment_file;
use joinwright_model::text_file::TextFile;

use crate::bundle::Bundle;
use crate::host::exec;
use crate::retry::{Retry, RetryError, timed_out};

/// How many lines of a command's output an error quotes.
const MAX_QUOTED_LINES: usize = 8;
/// How many characters of each line an error quotes.
const MAX_QUOTED_LINE_LENGTH: usize = 500;

/// Parts of the messages with which apt and dnf report a server that is down, perhaps only for a moment.
const OUTAGE_MESSAGES: [&str; 15] = [
    // apt:
    "Could not connect",
    "Unable to connect",
    "Cannot initiate the connection",
    "Temporary failure resolving",
    "Could not resolve",
    "Connection failed",
    "Connection timed out",
    " 500 ",
    " 502 ",
    " 503 ",
    " 504 ",
    // dnf:
    "Curl error (6)",
    "Curl error (7)",
    "Curl error (28)",
    "Status code: 50",
];
const OUTAGE_RETRY_PAUSE: Duration = Duration::from_secs(3);

/// Parts of the messages with which apt and dpkg report that another process holds their lock.
const LOCK_MESSAGES: [&str; 2] = ["Could not get lock", "locked by another"];
const LOCK_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Runs a package manager's commands.
pub struct CommandRunner {
    /// Additional environment variables, such as the cluster's proxy.
    pub environment: Vec<(String, String)>,
    /// A command that runs past this is killed.
    pub deadline: Instant,
}

/// The result of a command that ran to its end.
pub struct CommandOutput {
    pub succeeded: bool,
    /// The lines of stdout and stderr, trimmed, and without the empty ones.
    pub lines: Vec<String>,
}

impl CommandRunner {
    /// Gives the commands the bundle's proxy, and the variables for unattended use.
    pub fn for_bundle(bundle: &Bundle, deadline: Instant) -> Self {
        let proxy_text = String::from_utf8_lossy(bundle.file_content(PROXY_ENV).unwrap_or_default());
        let mut environment: Vec<_> = parse_environment_file(&TextFile::new(PROXY_ENV, proxy_text))
            .into_iter()
            .map(|variable| (variable.key, variable.value))
            .collect();
        let inherited_path = std::env::var("PATH").unwrap_or("/usr/bin".into());
        let search_path = format!("{inherited_path}:{}", exec::STANDARD_PATH);
        for (name, value) in [
            ("LC_ALL", "C"),
            ("DEBIAN_FRONTEND", "noninteractive"),
            // needrestart would restart services that have nothing to do with the cluster.
            ("NEEDRESTART_SUSPEND", "1"),
            ("PATH", &search_path),
        ] {
            environment.push((name.to_owned(), value.to_owned()));
        }
        Self { environment, deadline }
    }

    /// Runs a command and returns its lines of output. Fails if the command does.
    pub fn run(&self, name: &str, arguments: &[&str]) -> Result<Vec<String>> {
        let output = self.run_allowing_failure(name, arguments)?;
        if !output.succeeded {
            bail!("{name} failed. Its last lines:{}", format_last_lines(&output.lines));
        }
        Ok(output.lines)
    }

    /// Runs a command and returns its output, whatever its exit code is.
    ///
    /// It retries while another process holds the package manager's lock, as automatic updates often do at first boot.
    pub fn run_allowing_failure(&self, name: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut lines = Vec::new();
        let result = self.retry_every(LOCK_RETRY_PAUSE).run(|| {
            lines.clear();
            self.run_once(name, arguments, &mut lines)
        });
        match result {
            Ok(succeeded) => Ok(CommandOutput { succeeded, lines }),
            Err(RetryError::Transient(_)) => Err(timeout_error(name, &lines)),
            Err(RetryError::Fatal(error)) => Err(error),
        }
    }

    /// Runs a command, adds its output to `lines`, and returns whether it succeeded. A held lock is a transient error.
    fn run_once(&self, name: &str, arguments: &[&str], lines: &mut Vec<String>) -> Result<bool, RetryError> {
        let result = exec::run_streaming_with_env(&self.environment, name, arguments, self.deadline, |line| {
            let line = redact_secrets(line.as_bytes()).unwrap_or_default();
            if !line.trim().is_empty() {
                lines.push(line.trim().to_owned());
            }
        })?;
        let Some(succeeded) = result else {
            return Err(RetryError::Fatal(timeout_error(name, lines)));
        };

        if !succeeded && let Some(line) = find_line(lines.iter().map(String::as_str), &LOCK_MESSAGES) {
            return Err(RetryError::Transient(format!("{name} says: {line}")));
        }
        Ok(succeeded)
    }

    /// Repeats `attempt` while it fails because a repository is unreachable, as it may be early in a first boot.
    pub fn retry_during_outage<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut last_outage = None;
        let result = self.retry_every(OUTAGE_RETRY_PAUSE).run(|| {
            let error = match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let message = format!("{error:#}");
            match find_line(message.lines(), &OUTAGE_MESSAGES) {
                Some(line) if !is_timeout(&error) => {
                    let reason = format!("a repository is out of reach: {}", line.trim());
                    last_outage = Some(message);
                    Err(RetryError::Transient(reason))
                }
                _ => Err(RetryError::Fatal(error)),
            }
        });

        match result {
            Ok(value) => Ok(value),
            Err(RetryError::Fatal(error)) if !is_timeout(&error) => Err(error),
            // The time is up. Report the last outage as the cause, even if the deadline interrupted a later attempt.
            Err(error) => match last_outage {
                Some(outage) => Err(RetryError::Transient(outage).into_resumable_error()),
                None => Err(error.into_resumable_error()),
            },
        }
    }

    /// Returns a retry loop that stops one pause before the deadline, so that the last attempt can print why it fails.
    fn retry_every(&self, pause: Duration) -> Retry {
        Retry::until(self.deadline.checked_sub(pause).unwrap_or(self.deadline)).every(pause)
    }
}

/// Formats the end of a command's output, to follow a colon in an error. Each line is indented, and cut if it is long.
pub fn format_last_lines(lines: &[String]) -> String {
    let first_quoted = lines.len().saturating_sub(MAX_QUOTED_LINES);
    lines[first_quoted..]
        .iter()
        .map(|line| format!("\n  {line:.length$}", length = MAX_QUOTED_LINE_LENGTH))
        .collect()
}

fn timeout_error(name: &str, lines: &[String]) -> anyhow::Error {
    timed_out(&format!("The last lines from {name}:{}", format_last_lines(lines)))
}

/// Whether the error is one that `timed_out` made.
pub fn is_timeout(error: &anyhow::Error) -> bool {
    Exit::from_error(error) == Exit::Undetermined
}

/// Returns the first line that contains one of `phrases`.
fn find_line<'a>(mut lines: impl Iterator<Item = &'a str>, phrases: &[&str]) -> Option<&'a str> {
    lines.find(|line| phrases.iter().any(|phrase| line.contains(phrase)))
}
