//! The exit codes of both programs, and errors that carry an exit code.

use std::fmt::Display;

use joinwright_model::report::{Report, Status};

/// How a command ended. The value is the process's exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// A check failed, or an action failed or was refused.
    Failed = 1,
    /// The command line or an input file is invalid.
    BadInput = 2,
    /// Nothing failed, but something could not be determined or a deadline passed.
    Undetermined = 3,
    /// `--diff` or `--dry-run` found changes.
    ChangesFound = 4,
}

/// An error that decides the exit code. Any other error ends the program with `Exit::Failed`.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ExitError {
    exit: Exit,
    message: String,
}

impl Exit {
    /// The list of exit codes for `--help`.
    pub const HELP: &str = "Exit codes: 0 success, 1 failed or refused, 2 bad usage or input, \
                            3 undetermined and worth a retry, 4 --diff or --dry-run found changes";

    /// Creates an error that ends the program with this exit code.
    pub fn error(self, message: impl Display) -> anyhow::Error {
        anyhow::Error::new(ExitError {
            exit: self,
            message: format!("{message:#}"),
        })
    }

    /// Returns the exit code for a report of the checks. With `strict`, a warning counts as a failure.
    pub fn from_report(report: &Report, strict: bool) -> Self {
        let has_warning = report.findings.iter().any(|finding| finding.status == Status::Warn);
        if report.status == Status::Fail || (strict && has_warning) {
            Self::Failed
        } else if report.status == Status::Unknown {
            Self::Undetermined
        } else {
            Self::Success
        }
    }

    /// Returns the exit code that an error carries, or `Failed` if it has none.
    pub fn from_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<ExitError>() {
            Some(error) => error.exit,
            None => Self::Failed,
        }
    }
}

/// Creates an error that ends the program with `Exit::BadInput`.
pub fn bad_input(message: impl Display) -> anyhow::Error {
    Exit::BadInput.error(message)
}
