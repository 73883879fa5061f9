//! The command `support-bundle`, which writes one archive to send to whoever helps.

use std::fs::File;
use std::io::{IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use indicatif::HumanBytes;
use joinwright_common::durable;
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::files::parent_folder;
use joinwright_common::output::{OutputArgs, print_stderr, with_schema_version};
use joinwright_model::bundle::FileMode;
use serde_json::json;

use crate::host::is_root;
use crate::support::{self, ARCHIVE_COMMENT};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write, such as support.tar.gz, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    ensure!(
        is_root(),
        "only root can read the logs, and find the secrets to hide in them. Run the command with sudo"
    );
    let path = &arguments.file;
    let is_stdout = path == Path::new("-");
    if is_stdout && stdout().is_terminal() {
        return Err(bad_input(
            "the archive is not written to a terminal. Name a file, or redirect the output",
        ));
    }
    if !is_stdout {
        require_writable(path)?;
    }

    print_stderr("collecting; this takes at most 90 s");
    let bundle = support::collect()?;
    if is_stdout {
        stdout().write_all(&bundle.archive)?;
        stdout().flush()?;
        return Ok(Exit::Success);
    }
    let owner = None;
    durable::write(path, &bundle.archive, FileMode::PRIVATE, owner).context(
        "the support bundle was not saved. If the disk is full, name a file in /run, or - for standard output",
    )?;

    let bytes = bundle.archive.len() as u64;
    let json = json!({"path": path.to_string_lossy(), "bytes": bytes, "missing": bundle.gaps});
    arguments.output.print_result(&with_schema_version(json), || {
        format!(
            "{}\nWrote {} ({}).\n",
            bundle.summary,
            path.display(),
            HumanBytes(bytes)
        )
    })?;
    Ok(Exit::Success)
}

/// Only an earlier support bundle is replaced. The argument could be taken for the node's bundle.
fn require_writable(path: &Path) -> Result<()> {
    let folder = parent_folder(path);
    if !folder.is_dir() {
        return Err(bad_input(format!("there is no folder {}", folder.display())));
    }
    if path.symlink_metadata().is_ok() && !is_support_bundle(path) {
        return Err(bad_input(format!(
            "{} exists, and is not a support bundle. Name a new file",
            path.display()
        )));
    }
    Ok(())
}

fn is_support_bundle(path: &Path) -> bool {
    let has_comment =
        |file| GzDecoder::new(file).header().and_then(|header| header.comment()) == Some(ARCHIVE_COMMENT.as_bytes());
    path.is_file() && File::open(path).is_ok_and(has_comment)
}
