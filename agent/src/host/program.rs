//! Other programs, run with a deadline.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::block_on;

/// cron, sudo and plain users often lack the sbin folders.
pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const QUESTION: Duration = Duration::from_secs(8);
const LISTING: Duration = Duration::from_secs(20);
const ACTION: Duration = Duration::from_secs(180);

/// The program ran, and ended with an error of its own.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Complaint {
    pub code: i32,
    text: String,
}

pub fn find(name: &str) -> Option<PathBuf> {
    let own = std::env::var_os("PATH").unwrap_or_default();
    // A relative folder would run, as root, whatever lies in the working directory.
    let folders = std::env::split_paths(&own).chain(std::env::split_paths(STANDARD_PATH));
    let mut paths = folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name));
    paths.find(|path| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}

/// The output of a program that only reports.
pub fn ask(name: &str, arguments: &[&str]) -> Result<String> {
    run(name, arguments, QUESTION)
}

/// As `ask`, for a listing that grows with the cluster.
pub fn list(name: &str, arguments: &[&str]) -> Result<String> {
    run(name, arguments, LISTING)
}

/// Runs a long program, and hands over each line that it prints. `None` if it was killed at the deadline.
pub fn follow(name: &str, arguments: &[&str], deadline: Instant, take: impl FnMut(&str)) -> Result<Option<bool>> {
    follow_with(&[], name, arguments, deadline, take)
}

pub fn follow_with(
    variables: &[(String, String)],
    name: &str,
    arguments: &[&str],
    deadline: Instant,
    mut take: impl FnMut(&str),
) -> Result<Option<bool>> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = tokio::process::Command::new(find(name).with_context(|| format!("{name} is not installed"))?);
    command.envs(variables.iter().cloned());
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .kill_on_drop(true);
    block_on(async {
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        // It holds the pipe's other end open.
        drop(command);
        let mut lines = BufReader::new(tokio::net::unix::pipe::Receiver::from_owned_fd(reader.into())?).split(b'\n');
        let to_its_end = async {
            while let Some(line) = lines.next_segment().await? {
                take(&String::from_utf8_lossy(&line));
            }
            child.wait().await
        };
        match tokio::time::timeout_at(deadline.into(), to_its_end).await {
            Ok(status) => Ok(Some(status?.success())),
            Err(_) => Ok(child.kill().await.map(|()| None)?),
        }
    })?
}

/// Runs a program that changes the host.
pub fn order(name: &str, arguments: &[&str]) -> Result<()> {
    run(name, arguments, ACTION).map(drop)
}

fn run(name: &str, arguments: &[&str], deadline: Duration) -> Result<String> {
    let label = format!(
        "`{}`",
        [name]
            .iter()
            .chain(arguments.first())
            .copied()
            .collect::<Vec<_>>()
            .join(" ")
    );
    let mut command = tokio::process::Command::new(find(name).with_context(|| format!("{name} is not installed"))?);
    command
        .args(arguments)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = block_on(async { tokio::time::timeout(deadline, command.output()).await })?
        .map_err(|_| anyhow!("{label} did not finish in {} s", deadline.as_secs()))?
        .with_context(|| format!("cannot run {label}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .take(2)
            .collect::<Vec<_>>();
        let complaint: String = complaint.join(" ").chars().take(400).collect();
        let text = format!("{label} failed ({}): {complaint}", output.status);
        return Err(match output.status.code() {
            Some(code) => Complaint { code, text }.into(),
            None => anyhow!(text),
        });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_given_up_on() {
        let error = run("sleep", &["600"], Duration::from_millis(20)).unwrap_err();
        assert!(error.to_string().starts_with("`sleep 600` did not finish"), "{error}");
        assert!(!error.is::<Complaint>());
    }

    #[test]
    fn a_long_program_is_followed_until_its_end_or_the_deadline() {
        let (mut lines, far) = (Vec::new(), Instant::now() + ACTION);
        let ended = follow("sh", &["-c", "echo a; echo b >&2; exit 1"], far, |line| {
            lines.push(line.to_owned())
        });
        assert_eq!(
            (ended.unwrap(), lines),
            (Some(false), vec!["a".to_owned(), "b".to_owned()])
        );
        assert_eq!(follow("sleep", &["600"], Instant::now(), |_| ()).unwrap(), None);
    }

    #[test]
    fn a_failure_quotes_the_complaint() {
        let error = ask("sh", &["-c", "echo no good >&2; exit 3"]).unwrap_err();
        assert_eq!(error.to_string(), "`sh -c` failed (exit status: 3): no good");
        assert!(error.is::<Complaint>());
    }
}
