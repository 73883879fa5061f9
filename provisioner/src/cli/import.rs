//! `joinwright import`: prints a cluster file drafted from existing files, and reports the problems found in them.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{OutputArgs, OutputFormat, print_stdout, with_schema_version};
use joinwright_common::report_text::{self, Style};
use serde_json::json;

use crate::import::collect::{CollectedFiles, collect_files};
use crate::import::{ImportResult, import};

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
    pub output: OutputArgs,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let collected = collect_files(&arguments.paths)?;
    let Some(ImportResult { cluster_file, report }) = import(&collected.inputs, &collected.read_errors) else {
        return Err(no_usable_input_error(&collected));
    };

    if arguments.output.format == OutputFormat::Json {
        let json = json!({"clusterFile": cluster_file, "report": report});
        let no_text = String::new;
        arguments.output.print_result(&with_schema_version(json), no_text)?;
    } else {
        print_stdout(&cluster_file)?;
        if !report.findings.is_empty() {
            let text = report_text::format_findings(&report, "import", arguments.verbose, Style::for_stderr());
            // This writes to stderr directly, because `print_stderr` would escape the colour codes.
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
    Ok(Exit::from_report(&report, arguments.strict))
}

/// Builds the error for an import that can use none of its files. The error names the first few files, each with the
/// reason.
fn no_usable_input_error(collected: &CollectedFiles) -> anyhow::Error {
    let mut reasons = collected.read_errors.clone();
    for input in &collected.inputs {
        if input.is_named_by_user
            && let Some(reason) = input.unusable_reason()
        {
            reasons.push(format!("{}: {reason}", input.file.path));
        }
    }

    let mut message = format!("no file is of a kind that import reads: {SUPPORTED_INPUTS}");
    for reason in reasons.iter().take(MAX_LISTED_FILES) {
        message += &format!("\n  cannot read {reason}");
    }
    bad_input(message)
}
