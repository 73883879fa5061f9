//! The result of a `bootstrap` run, as `-o json` prints it and as it is stored in result.json.

use std::path::Path;

use anyhow::{Context, Result};
use joinwright_common::durable;
use joinwright_common::exit::Exit;
use joinwright_common::output::with_schema_version;
use joinwright_common::x509::format_timestamp;
use joinwright_model::bundle::FileMode;
use joinwright_model::paths::STATE_DIR;
use joinwright_model::report::Report;
use serde::Serialize;
use time::OffsetDateTime;

use crate::state::bootstrap::RESULT_PATH;

/// The stages of `bootstrap`, in the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Verifies the bundle.
    Bundle,
    /// With a pool's bundle, gets a name from the control planes.
    Name,
    /// Installs the packages that the host lacks.
    Packages,
    /// Makes the host's files and settings agree with the bundle.
    Apply,
    /// With a pool's bundle, gets the node's certificate.
    Enrol,
    /// Installs and starts the agent's service.
    Service,
    /// Runs the checks that need neither etcd nor the API server.
    Host,
    /// Starts this host's etcd member, if it runs under systemd.
    Etcd,
    /// Runs `kubeadm init` or `kubeadm join`.
    Kubeadm,
    /// Applies the manifests of the CNI plugin and of `addons`.
    Addons,
    /// Labels the Node, and runs the checks of a joined node.
    Verify,
}

impl Stage {
    /// Returns the stage's name in the output and in result.json.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Name => "name",
            Self::Packages => "packages",
            Self::Apply => "apply",
            Self::Enrol => "enrol",
            Self::Service => "service",
            Self::Host => "host",
            Self::Etcd => "etcd",
            Self::Kubeadm => "kubeadm",
            Self::Addons => "addons",
            Self::Verify => "verify",
        }
    }
}

/// What a run has done so far, and how it ended.
pub struct BootstrapResult {
    /// The node's name, once the bundle has been read.
    pub node: Option<String>,
    /// The stage that is running, or in which the run ended.
    pub stage: Stage,
    /// One line for each change that was made.
    pub changes: Vec<String>,
    /// What is left for the user to do.
    pub notes: Vec<String>,
    /// The report of the last checks that ran.
    pub report: Option<Report>,
    /// Whether the node had finished joining before this run. Only the text output uses it.
    pub was_already_joined: bool,
    /// Whether `converge` runs some of the stages. They are then neither printed nor stored.
    pub is_part_of_converge: bool,
    started_at: OffsetDateTime,
    /// `None` while the run is in progress.
    completion: Option<Completion>,
}

/// How and when a run ended.
struct Completion {
    exit: Exit,
    error: Option<String>,
    ended_at: OffsetDateTime,
}

impl BootstrapResult {
    /// Creates the result of a run that starts now.
    pub fn start() -> Self {
        Self {
            node: None,
            stage: Stage::Bundle,
            changes: Vec::new(),
            notes: Vec::new(),
            report: None,
            was_already_joined: false,
            is_part_of_converge: false,
            started_at: OffsetDateTime::now_utc(),
            completion: None,
        }
    }

    /// Records that the run has ended, with `error` if it failed. Returns its exit code.
    pub fn finish(&mut self, error: Option<&anyhow::Error>) -> Exit {
        let exit = error.map_or(Exit::Success, Exit::from_error);
        self.completion = Some(Completion {
            exit,
            error: error.map(|error| format!("{error:#}")),
            ended_at: OffsetDateTime::now_utc(),
        });
        exit
    }

    /// Returns the result in the form of `-o json` and result.json.
    pub fn to_json(&self) -> impl Serialize + use<> {
        let completion = self.completion.as_ref();
        let exit = completion.map(|completion| completion.exit);
        let outcome = match exit {
            None => "unfinished",
            Some(Exit::Success) => "joined",
            Some(Exit::Undetermined) => "timed-out",
            Some(_) => "failed",
        };
        with_schema_version(serde_json::json!({
            "node": self.node,
            "outcome": outcome,
            "exitCode": exit.map(|exit| exit as u8),
            "stage": self.stage.as_str(),
            "error": completion.and_then(|completion| completion.error.as_ref()),
            "changed": !self.changes.is_empty(),
            "changes": self.changes,
            "notes": self.notes,
            "startedAt": format_timestamp(self.started_at),
            "endedAt": completion.map(|completion| format_timestamp(completion.ended_at)),
            "report": self.report,
        }))
    }

    /// Writes result.json. If that fails, it deletes the file, so that no one mistakes an earlier result for this
    /// run's. Deleting works even on a full disk.
    pub fn save(&self) -> Result<()> {
        let written = self.write_file();
        if written.is_err() {
            let _ = std::fs::remove_file(RESULT_PATH);
        }
        written.context("cannot save the result")
    }

    fn write_file(&self) -> Result<()> {
        durable::create_folder_with_parents(Path::new(STATE_DIR), FileMode::PUBLIC_FOLDER)?;
        let json = serde_json::to_string_pretty(&self.to_json())? + "\n";
        let owner = None;
        durable::write(Path::new(RESULT_PATH), json.as_bytes(), FileMode::PUBLIC, owner)
    }
}
