use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{Format, Output, print, versioned};
use joinwright_common::report_text::{self, Style};
use serde_json::json;

use crate::import::collect::collect;
use crate::import::{Imported, import};

const KINDS: &str = "Ansible inventories, kubeadm's configs, `kubectl get nodes` as JSON or YAML, etcd's settings, and \
                     folders of files from each host";

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "PATH", help = KINDS)]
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
        let named = collected.sources.iter().filter(|it| it.is_named);
        let unused = named.filter_map(|it| Some(format!("{}: {}", it.file.path, it.why_unused()?)));
        let causes = collected.unread.iter().cloned().chain(unused);
        let unread: String = causes.take(3).map(|why| format!("\n  cannot read {why}")).collect();
        return Err(bad_input(format!(
            "no file is of a kind that import reads: {KINDS}{unread}"
        )));
    };
    if arguments.output.format == Format::Json {
        arguments.output.result(
            &versioned(json!({"clusterFile": cluster_file, "report": report})),
            String::new,
        )?;
    } else {
        print(&cluster_file)?;
        if !report.findings.is_empty() {
            let text = report_text::findings(&report, "import", arguments.verbose, Style::of_stderr());
            // With its colours, which `tell` would spell out.
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
    Ok(Exit::of_report(&report, arguments.strict))
}
