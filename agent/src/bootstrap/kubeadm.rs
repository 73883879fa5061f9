//! Runs the kubeadm program, shows its progress, and keeps its last lines for the error message.

use std::collections::VecDeque;
use std::fmt;
use std::sync::mpsc;

use anyhow::{Context, Result};
use joinwright_common::diff::has_bootstrap_token;
use joinwright_common::output::print_stderr;
use joinwright_model::join;
use joinwright_model::report::Phase;
use serde_json::Value as Json;
use tokio::sync::Notify;

use super::context::Bootstrap;
use super::crash_watch::wait_for_crash_loop;
use super::kubeadm_files;
use crate::bundle::Bundle;
use crate::host::exec;
use crate::host::progress::fail_point;
use crate::kube::kubeadm::parse_config_documents;
use crate::retry::timed_out;

/// How many of kubeadm's last lines an error message quotes.
const MAX_QUOTED_LINES: usize = 12;
/// How many characters of each line an error message quotes.
const MAX_QUOTED_LINE_LENGTH: usize = 500;

/// kubeadm ran, and did not succeed.
pub struct KubeadmFailure {
    /// Whether it failed in its preflight checks, before any other phase had started.
    pub is_in_preflight: bool,
    /// Whether it was stopped, because a component kept crashing.
    pub is_crash_loop: bool,
    message: String,
}

impl fmt::Display for KubeadmFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Returns the first YAML document of the kubeadm config that the bundle has at `path`.
pub fn read_config(bundle: &Bundle, path: &str) -> Result<Json> {
    let text = bundle
        .file_content(path)
        .with_context(|| format!("the bundle lacks {path}"))?;
    parse_config_documents(path, text)?
        .into_iter()
        .next()
        .with_context(|| format!("{path} is empty"))
}

/// Builds the `--skip-phases` flag for `extra_phases`. It includes the config's `skipPhases`, because the flag
/// overrides that list.
pub fn skip_phases_flag(config: &Json, extra_phases: &[&str]) -> String {
    let mut phases = Vec::new();
    if let Some(configured) = config["skipPhases"].as_array() {
        phases.extend(configured.iter().filter_map(Json::as_str));
    }
    phases.extend_from_slice(extra_phases);
    format!("--skip-phases={}", phases.join(","))
}

/// Runs kubeadm, and prints its progress. Stops it if a component keeps crashing.
///
/// The inner error means that kubeadm failed. The outer one means that it could not be run, or ran past the deadline.
pub fn run(bootstrap: &Bootstrap<'_>, arguments: &[&str]) -> Result<Result<(), KubeadmFailure>> {
    let mut output = KubeadmOutput::new();
    let (succeeded, crash_loop) = run_and_watch(bootstrap, arguments, &mut output);
    let succeeded = succeeded?;
    kubeadm_files::sync_to_disk();

    let command = format!("`kubeadm {}`", arguments[0]);
    let last_lines = output.format_last_lines();
    match (succeeded, crash_loop) {
        (Some(true), _) => Ok(Ok(())),
        (_, Some(crash_loop)) => Ok(Err(KubeadmFailure {
            is_in_preflight: false,
            is_crash_loop: true,
            message: format!("{command} was stopped, because {crash_loop}"),
        })),
        (Some(false), None) => Ok(Err(KubeadmFailure {
            is_in_preflight: output.is_in_preflight,
            is_crash_loop: false,
            message: format!("{command} failed. Its last lines:\n  {last_lines}"),
        })),
        (None, None) => Err(timed_out(&format!(
            "{command} had not finished. Its last lines:\n  {last_lines}"
        ))),
    }
}

/// Runs kubeadm beside a thread that watches for a crash loop. Returns whether kubeadm succeeded (`None` if it was
/// killed), and the description of the crash loop if there was one.
fn run_and_watch(
    bootstrap: &Bootstrap<'_>,
    arguments: &[&str],
    output: &mut KubeadmOutput,
) -> (Result<Option<bool>>, Option<String>) {
    let expected = bootstrap.expected(Phase::PostJoin);
    let (kubelet_started, kubelet_start) = mpsc::channel();
    // A resumed join skips the phase that starts the kubelet, which is running already.
    if arguments.iter().any(|argument| argument.contains("kubelet-start")) {
        let _ = kubelet_started.send(());
    }
    let crash_loop_found = &Notify::new();

    std::thread::scope(|scope| {
        let watcher = scope
            .spawn(move || wait_for_crash_loop(&expected, &kubelet_start).inspect(|_| crash_loop_found.notify_one()));
        let stop = async {
            let _ = tokio::time::timeout_at(bootstrap.options.deadline.into(), crash_loop_found.notified()).await;
        };
        let no_variables = [];
        // This closure owns the sender, so the watcher ends when kubeadm does.
        let on_line = move |line: &str| {
            output.add_line(line);
            if line.starts_with("[kubelet-start] Starting") {
                let _ = kubelet_started.send(());
            }
        };
        let succeeded = exec::run_streaming_until(stop, &no_variables, "kubeadm", arguments, on_line);
        (succeeded, watcher.join().ok().flatten())
    })
}

/// Follows kubeadm's output, in which a line of progress has the form `[phase] text`.
pub struct KubeadmOutput {
    last_lines: VecDeque<String>,
    current_phase: String,
    /// Whether no phase after the preflight checks has started yet.
    is_in_preflight: bool,
}

impl KubeadmOutput {
    pub fn new() -> Self {
        Self {
            last_lines: VecDeque::new(),
            current_phase: String::new(),
            is_in_preflight: true,
        }
    }

    /// Returns the last lines, to follow a line break and two spaces in an error.
    pub fn format_last_lines(&self) -> String {
        join(&self.last_lines, "\n  ")
    }

    /// Logs a line of output, and also prints it if it is a line of progress.
    pub fn add_line(&mut self, line: &str) {
        let line = if has_bootstrap_token(line) {
            "(a line that contains the bootstrap token is hidden)"
        } else {
            line.trim_end()
        };

        if let Some((tag, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once("] ")) {
            print_stderr(&format!("kubeadm: {line}"));
            // A tag with a space, such as `[WARNING Swap]`, is not a phase.
            if tag != self.current_phase && !tag.contains(' ') {
                self.enter_phase(tag);
            }
        }

        if !line.is_empty() {
            log::info!("kubeadm: {line}");
            self.last_lines
                .push_back(line.chars().take(MAX_QUOTED_LINE_LENGTH).collect());
            if self.last_lines.len() > MAX_QUOTED_LINES {
                self.last_lines.pop_front();
            }
        }
    }

    /// Notes that a new phase has started, and syncs the files that the earlier phases wrote.
    fn enter_phase(&mut self, phase: &str) {
        self.current_phase = phase.to_owned();
        if !matches!(phase, "init" | "preflight") {
            self.is_in_preflight = false;
        }
        kubeadm_files::sync_to_disk();
        // Tests can kill the process here, to simulate a power cut.
        fail_point(format!("[{phase}]"));
    }
}
