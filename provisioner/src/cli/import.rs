//! `joinwright import`: prints a cluster file drafted from existing files, and reports the problems found in them.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{Format, Output, print, versioned};
use joinwright_common::report_text::{self, Style};
use serde_json::json;

use crate::import::collect::{CollectedFiles, collect};
use crate::import::{Imported, import};

const SUPPORTED_INPUTS: &str = "Ansible inventories, kubeadm's configs, `kubectl get nodes` as JSON or YAML, etcd's \
                                settings, and folders of files from each host";
/// How many unusable files an error names.
const MAX_LISTED_FILES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "PATH", help = SUPPORTED_INPUTS)]
    paths: Vec<PathBuf>,
    /// Exit with 1 on warnings
    #[arg(long)]
    strict: bool,
    /// List all the evidence, and the files that were not used
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    pub output: Output,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let collected = collect(&arguments.paths)?;
    let Some(Imported { cluster_file, report }) = import(&collected.sources, &collected.unread) else {
        return Err(no_usable_input_error(&collected));
    };

    if arguments.output.format == Format::Json {
        let json = json!({"clusterFile": cluster_file, "report": report});
        arguments.output.result(&versioned(json), String::new)?;
    } else {
        print(&cluster_file)?;
        if !report.findings.is_empty() {
            let text = report_text::findings(&report, "import", arguments.verbose, Style::of_stderr());
            // This writes to stderr directly, because the usual helper would escape the colour codes.
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
    Ok(Exit::of_report(&report, arguments.strict))
}

/// Builds the error for an import that can use none of its files. It says why for the first few.
fn no_usable_input_error(collected: &CollectedFiles) -> anyhow::Error {
    let mut reasons = collected.unread.clone();
    for source in &collected.sources {
        if source.is_named
            && let Some(reason) = source.why_unused()
        {
            reasons.push(format!("{}: {reason}", source.file.path));
        }
    }

    let mut message = format!("no file is of a kind that import reads: {SUPPORTED_INPUTS}");
    for reason in reasons.iter().take(MAX_LISTED_FILES) {
        message += &format!("\n  cannot read {reason}");
    }
    bad_input(message)
}
