//! Exit codes, and errors that choose theirs.

use std::fmt::Display;

use joinwright_model::report::{Report, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    /// A check failed, or an action failed or was refused.
    Failed = 1,
    BadInput = 2,
    /// Nothing failed, but something could not be determined or a deadline passed.
    Undetermined = 3,
    /// `--diff` or `--dry-run` found changes.
    Changes = 4,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Stop {
    exit: Exit,
    message: String,
}

impl Exit {
    pub const HELP: &str = "Exit codes: 0 fine, 1 failed or refused, 2 bad usage or input, \
                            3 undetermined and worth a retry, 4 --diff or --dry-run found changes";

    pub fn error(self, message: impl Display) -> anyhow::Error {
        Stop {
            exit: self,
            message: format!("{message:#}"),
        }
        .into()
    }

    pub fn of_report(report: &Report, strict: bool) -> Self {
        match report.status {
            Status::Fail => Self::Failed,
            _ if strict && report.findings.iter().any(|finding| finding.status == Status::Warn) => Self::Failed,
            Status::Unknown => Self::Undetermined,
            _ => Self::Fine,
        }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Stop>().map_or(Self::Failed, |stop| stop.exit)
    }
}

pub fn bad_input(message: impl Display) -> anyhow::Error {
    Exit::BadInput.error(message)
}
