//! Runs the kubeadm program, shows its progress, and keeps its last lines for the error message.

use std::collections::VecDeque;
use std::fmt;
use std::time::Instant;

use anyhow::{Context, Result};
use joinwright_common::diff::has_bootstrap_token;
use joinwright_common::output::print_stderr;
use joinwright_model::join;
use serde_json::Value as Json;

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

/// kubeadm ran, and exited with an error.
pub struct KubeadmFailure {
    /// Whether it failed in its preflight checks, before any other phase had started.
    pub is_in_preflight: bool,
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

/// Runs kubeadm, and prints its progress.
///
/// The inner error means that kubeadm failed. The outer one means that it could not be run, or ran past `deadline`.
pub fn run(arguments: &[&str], deadline: Instant) -> Result<Result<(), KubeadmFailure>> {
    let mut output = KubeadmOutput::new();
    let succeeded = exec::run_streaming("kubeadm", arguments, deadline, |line| output.add_line(line))?;
    kubeadm_files::sync_to_disk();

    let command = format!("`kubeadm {}`", arguments[0]);
    let last_lines = join(output.last_lines, "\n  ");
    match succeeded {
        Some(true) => Ok(Ok(())),
        Some(false) => Ok(Err(KubeadmFailure {
            is_in_preflight: output.is_in_preflight,
            message: format!("{command} failed. Its last lines:\n  {last_lines}"),
        })),
        None => Err(timed_out(&format!(
            "{command} had not finished. Its last lines:\n  {last_lines}"
        ))),
    }
}

/// Follows kubeadm's output, in which a line of progress has the form `[phase] text`.
struct KubeadmOutput {
    last_lines: VecDeque<String>,
    current_phase: String,
    /// Whether no phase after the preflight checks has started yet.
    is_in_preflight: bool,
}

impl KubeadmOutput {
    fn new() -> Self {
        Self {
            last_lines: VecDeque::new(),
            current_phase: String::new(),
            is_in_preflight: true,
        }
    }

    /// Logs a line of output, and also prints it if it is a line of progress.
    fn add_line(&mut self, line: &str) {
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
