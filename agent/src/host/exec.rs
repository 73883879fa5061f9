//! Runs other programs. Each has a [`TimeLimit`], which is extended on a slow host, and is killed when that is up.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::async_runtime::block_on;
use super::time_limit::TimeLimit;

/// The folders that are searched after `PATH`. Under cron, sudo or a normal user, `PATH` often lacks the sbin folders.
pub const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// This is long, because a program that waits for a slow service, as `systemctl` does, looks like one that hangs.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(20);
const LARGE_OUTPUT_TIMEOUT: Duration = Duration::from_secs(40);
const RUN_TIMEOUT: Duration = Duration::from_secs(180);

/// How much of a failed program's standard error is quoted.
const MAX_QUOTED_LINES: usize = 2;
const MAX_QUOTED_CHARS: usize = 400;

/// The error for a program that exited with a code other than 0. A timeout or a signal gives a plain error.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ExitError {
    /// The exit code.
    pub code: i32,
    /// All that it printed on standard error and then on standard output, which may hold secrets.
    pub output: String,
    message: String,
}

/// Finds the executable `name` in `PATH`, or else in [`STANDARD_PATH`].
pub fn find_executable(name: &str) -> Option<PathBuf> {
    let path_variable = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path_variable).chain(std::env::split_paths(STANDARD_PATH));
    find_executable_in(name, folders)
}

/// Finds the executable `name` in the first of `folders` that has it. `name` may also be an absolute path.
pub fn find_executable_in(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    folders
        .into_iter()
        // With a relative folder, root would run whatever is in the working directory.
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Runs a program that changes nothing, and returns its standard output.
pub fn output(name: &str, arguments: &[&str]) -> Result<String> {
    output_with_env(&[], name, arguments)
}

/// Like `output`, with additional environment variables.
pub fn output_with_env(variables: &[(&str, &Path)], name: &str, arguments: &[&str]) -> Result<String> {
    output_with_timeout(variables, name, arguments, OUTPUT_TIMEOUT)
}

/// Like `output`, with a longer timeout. It is for output that grows with the cluster, such as the firewall's rules.
pub fn large_output(name: &str, arguments: &[&str]) -> Result<String> {
    output_with_timeout(&[], name, arguments, LARGE_OUTPUT_TIMEOUT)
}

/// Runs a program that changes the host, and discards its output.
pub fn run(name: &str, arguments: &[&str]) -> Result<()> {
    output_with_timeout(&[], name, arguments, RUN_TIMEOUT)?;
    Ok(())
}

/// Runs a slow program, and calls `on_line` for each line of its standard output and standard error.
///
/// Returns whether the program succeeded, or `None` if it was killed at `deadline`.
pub fn run_streaming(
    name: &str,
    arguments: &[&str],
    deadline: Instant,
    on_line: impl FnMut(&str),
) -> Result<Option<bool>> {
    run_streaming_with_env(&[], name, arguments, deadline, on_line)
}

/// Like `run_streaming`, for a program that changes nothing. Its `timeout` is extended on a slow host.
pub fn output_streaming(
    name: &str,
    arguments: &[&str],
    timeout: Duration,
    on_line: impl FnMut(&str),
) -> Result<Option<bool>> {
    // The agent's own work counts too, because the program waits while `on_line` runs.
    let limit = TimeLimit::for_program(std::process::id(), timeout);
    let time_is_up = async {
        let _ = limit.wait_for(std::future::pending::<()>()).await;
    };
    run_streaming_until(time_is_up, &[], name, arguments, on_line)
}

/// Like `run_streaming`, with additional environment variables.
pub fn run_streaming_with_env(
    variables: &[(String, String)],
    name: &str,
    arguments: &[&str],
    deadline: Instant,
    on_line: impl FnMut(&str),
) -> Result<Option<bool>> {
    let at_deadline = async { tokio::time::sleep_until(deadline.into()).await };
    run_streaming_until(at_deadline, variables, name, arguments, on_line)
}

/// Like `run_streaming_with_env`, but kills the program when `stop` completes.
pub fn run_streaming_until(
    stop: impl Future<Output = ()>,
    variables: &[(String, String)],
    name: &str,
    arguments: &[&str],
    mut on_line: impl FnMut(&str),
) -> Result<Option<bool>> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = build_command(name, arguments)?;
    command.envs(variables.iter().cloned());
    command.stdout(writer.try_clone()?).stderr(writer);

    block_on(async {
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        // Close our copies of the pipe's write end, which `command` holds. Otherwise the output would never end.
        drop(command);

        let mut lines = BufReader::new(pipe::Receiver::from_owned_fd(reader.into())?).split(b'\n');
        let read_until_exit = async {
            while let Some(line) = lines.next_segment().await? {
                on_line(&String::from_utf8_lossy(&line));
            }
            child.wait().await
        };
        tokio::select! {
            status = read_until_exit => Ok(Some(status?.success())),
            () = stop => {
                child.kill().await?;
                Ok(None)
            }
        }
    })?
}

fn build_command(name: &str, arguments: &[&str]) -> Result<Command> {
    let executable = find_executable(name).with_context(|| format!("{name} is not installed"))?;
    let mut command = Command::new(executable);
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// Runs a program in the C locale, so that its output can be parsed, and returns its standard output.
fn output_with_timeout(
    variables: &[(&str, &Path)],
    name: &str,
    arguments: &[&str],
    timeout: Duration,
) -> Result<String> {
    let label = match arguments.first() {
        Some(first_argument) => format!("`{name} {first_argument}`"),
        None => format!("`{name}`"),
    };
    let mut command = build_command(name, arguments)?;
    command.envs(variables.iter().copied());
    command.env("LC_ALL", "C").stdout(Stdio::piped()).stderr(Stdio::piped());

    let output = block_on(wait_for_output(command, &label, timeout))??;
    if !output.status.success() {
        return Err(failure_error(&label, &output));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs `command` until it exits or its time is up. `label` names it in errors.
async fn wait_for_output(mut command: Command, label: &str, timeout: Duration) -> Result<Output> {
    let cannot_run = || format!("cannot run {label}");
    let child = command.spawn().with_context(cannot_run)?;
    let limit = TimeLimit::for_program(child.id().with_context(cannot_run)?, timeout);

    match limit.wait_for(child.wait_with_output()).await {
        Ok(output) => output.with_context(cannot_run),
        Err(elapsed) => Err(anyhow!("{label} did not finish in {} s", elapsed.as_secs())),
    }
}

/// Builds the error for a program that failed. It quotes the start of the program's standard error.
fn failure_error(label: &str, output: &Output) -> anyhow::Error {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let first_lines: Vec<_> = stderr
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .take(MAX_QUOTED_LINES)
        .collect();
    let quote: String = first_lines.join(" ").chars().take(MAX_QUOTED_CHARS).collect();

    let message = format!("{label} failed ({}): {quote}", output.status);
    match output.status.code() {
        Some(code) => {
            let output = format!("{stderr}{}", String::from_utf8_lossy(&output.stdout));
            ExitError { code, output, message }.into()
        }
        None => anyhow!(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_times_out() {
        let error = output_with_timeout(&[], "sleep", &["600"], Duration::from_millis(20)).unwrap_err();
        assert!(error.to_string().starts_with("`sleep 600` did not finish"), "{error}");
        assert!(!error.is::<ExitError>());
    }

    #[test]
    fn a_program_that_is_working_gets_more_time() {
        // It computes for 1.5 s, which EPOCHREALTIME gives in microseconds.
        let script = "end=$((${EPOCHREALTIME/./} + 1500000)); until ((${EPOCHREALTIME/./} > end)); do :; done; echo ok";
        let output = output_with_timeout(&[], "bash", &["-c", script], Duration::from_secs(1));
        assert_eq!(output.unwrap(), "ok\n");
    }

    #[test]
    fn a_program_that_spins_for_ever_times_out() {
        let error =
            output_with_timeout(&[], "sh", &["-c", "while :; do :; done"], Duration::from_millis(100)).unwrap_err();
        assert!(error.to_string().starts_with("`sh -c` did not finish"), "{error}");
    }

    #[test]
    fn lines_are_streamed_until_the_program_exits_or_the_deadline_passes() {
        let mut lines = Vec::new();
        let distant_deadline = Instant::now() + RUN_TIMEOUT;
        let succeeded = run_streaming("sh", &["-c", "echo a; echo b >&2; exit 1"], distant_deadline, |line| {
            lines.push(line.to_owned())
        });
        assert_eq!(succeeded.unwrap(), Some(false));
        assert_eq!(lines, ["a", "b"]);

        assert_eq!(run_streaming("sleep", &["600"], Instant::now(), |_| ()).unwrap(), None);
    }

    #[test]
    fn a_failure_quotes_standard_error() {
        let error = output("sh", &["-c", "echo no good >&2; exit 3"]).unwrap_err();
        assert_eq!(error.to_string(), "`sh -c` failed (exit status: 3): no good");
        assert!(error.is::<ExitError>());
    }
}
