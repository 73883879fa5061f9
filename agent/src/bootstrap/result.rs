//! The result of a bootstrap, as it is printed and as it is left on the host.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_common::exit::Exit;
use joinwright_common::output::versioned;
use joinwright_common::x509::date;
use joinwright_model::bundle::Mode;
use joinwright_model::paths::STATE;
use joinwright_model::report::Report;
use serde::Serialize;
use time::OffsetDateTime;

use crate::state::bootstrap::RESULT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Bundle,
    Packages,
    Apply,
    Service,
    Host,
    Etcd,
    Kubeadm,
    Verify,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Packages => "packages",
            Self::Apply => "apply",
            Self::Service => "service",
            Self::Host => "host",
            Self::Etcd => "etcd",
            Self::Kubeadm => "kubeadm",
            Self::Verify => "verify",
        }
    }
}

pub struct Outcome {
    pub node: Option<String>,
    pub stage: Stage,
    pub changes: Vec<String>,
    pub notes: Vec<String>,
    /// Of the last checks that ran.
    pub report: Option<Report>,
    started: OffsetDateTime,
    end: Option<(Exit, Option<String>, OffsetDateTime)>,
}

impl Outcome {
    pub fn begin() -> Self {
        let started = OffsetDateTime::now_utc();
        Self {
            node: None,
            stage: Stage::Bundle,
            changes: Vec::new(),
            notes: Vec::new(),
            report: None,
            started,
            end: None,
        }
    }

    pub fn end(&mut self, ended: &Result<()>) -> Exit {
        let error = ended.as_ref().err();
        let exit = error.map_or(Exit::Fine, Exit::of);
        self.end = Some((exit, error.map(|error| format!("{error:#}")), OffsetDateTime::now_utc()));
        exit
    }

    pub fn json(&self) -> impl Serialize + use<> {
        let exit = self.end.as_ref().map(|(exit, ..)| *exit);
        versioned(serde_json::json!({
            "node": self.node,
            "outcome": match exit {
                None => "unfinished",
                Some(Exit::Fine) => "joined",
                Some(Exit::Undetermined) => "timed-out",
                Some(_) => "failed",
            },
            "exitCode": exit.map(|exit| exit as u8),
            "stage": self.stage.as_str(),
            "error": self.end.as_ref().and_then(|(_, error, _)| error.as_ref()),
            "changed": !self.changes.is_empty(),
            "changes": self.changes,
            "notes": self.notes,
            "startedAt": date(self.started),
            "endedAt": self.end.as_ref().map(|(.., time)| date(*time)),
            "report": self.report,
        }))
    }

    pub fn save(&self) -> Result<()> {
        let write = || {
            durable::make_folders(Path::new(STATE), Mode::PUBLIC_FOLDER)?;
            let json = serde_json::to_string_pretty(&self.json())? + "\n";
            durable::write(Path::new(RESULT), json.as_bytes(), Mode::PUBLIC, None)
        };
        // Removing takes no room, and an earlier run's success must not stand for this one.
        write()
            .inspect_err(|_| drop(std::fs::remove_file(RESULT)))
            .context("cannot leave a result")
    }
}
