//! What a command did, and assertions on it.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Prints how long a step took, if that was long. `tests/run -- --show-output` shows these lines.
pub(crate) fn report_if_slow(start: Instant, step: &str) {
    let elapsed = start.elapsed();
    if elapsed > Duration::from_secs(3) {
        eprintln!(
            "{:5.0} s  {}",
            elapsed.as_secs_f64(),
            step.lines().next().unwrap_or_default()
        );
    }
}

pub struct Ran {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Ran {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}\nexited with {:?}\n{}{}",
            self.command, self.code, self.stdout, self.stderr
        )
    }
}

impl Ran {
    pub(crate) fn of(label: String, command: &mut Command) -> Self {
        let start = Instant::now();
        let output = command
            .stdin(Stdio::null())
            .output()
            .unwrap_or_else(|error| panic!("cannot run {label}: {error}"));
        report_if_slow(start, &label);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            command: label,
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in: {self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}
