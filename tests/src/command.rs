//! The output of a command, and assertions on it.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A step that takes longer than this is reported as slow.
const SLOW_STEP: Duration = Duration::from_secs(3);

/// Prints how long a step took, if it was slow. `tests/run -- --show-output` shows these lines.
pub(crate) fn report_if_slow(start: Instant, step: &str) {
    let elapsed = start.elapsed();
    if elapsed > SLOW_STEP {
        let first_line = step.lines().next().unwrap_or_default();
        eprintln!("{:5.0} s  {first_line}", elapsed.as_secs_f64());
    }
}

/// The exit code and the output of a command that has ended.
pub struct CommandOutput {
    /// Names the command in the message of a failed assertion.
    pub command: String,
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for CommandOutput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}\nexited with {:?}\n{}{}",
            self.command, self.code, self.stdout, self.stderr
        )
    }
}

impl CommandOutput {
    /// Runs `command` without input, and waits for it to end. `label` names it in messages.
    pub(crate) fn capture(label: String, command: &mut Command) -> Self {
        let start = Instant::now();
        let output = command
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {label}: {error}"));
        report_if_slow(start, &label);

        Self {
            command: label,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that the standard output or the standard error contains `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in: {self}"
        );
        self
    }

    /// Parses the standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}
