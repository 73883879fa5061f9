//! `joinwright import`: builds a cluster file (the YAML that describes a cluster to joinwright) from the configuration
//! files of an existing cluster, and checks those files.
//!
//! Each kind of input file has a *reader*, which records the values that such files give for the cluster file's keys.
//! Then `cluster_file` picks one value for each key and writes the YAML. Only `collect` does I/O.

/// Reads the API server's command line, which comes from a static pod or a systemd unit.
mod api_server;
/// Builds the cluster file from the values that the readers found.
mod cluster_file;
/// Loads the input files from disk.
pub mod collect;
/// Checks the etcd members and clients that the readers found, and records their values.
mod etcd;
/// The findings that `import` reports.
mod findings;
/// An input file, and how its kind is detected.
mod input;
/// Reads Ansible inventories.
mod inventory;
/// Reads Nodes, static pods, kubeconfigs and kubeadm's configuration.
mod kubernetes;
/// Reads systemd units, and the configuration files of etcd, Calico and CNI plugins.
mod services;
/// What the readers have found so far.
mod state;
/// YAML and JSON values that know their file and line.
mod yaml_item;

use std::collections::BTreeSet;

use joinwright_model::report::Report;
use joinwright_model::report::Status::Warn;

use findings::{Findings, SYNTAX};
use input::{DetectedFile, FileKind, InputFile, files_of_kind};
use state::ImportState;

const NO_BREAK_SPACE: char = '\u{a0}';

/// The result of an import.
pub struct ImportResult {
    /// The text of the cluster file.
    pub cluster_file: String,
    /// The problems found in the input files and in the cluster file.
    pub report: Report,
}

/// Builds a cluster file from `inputs`. Returns `None` if no input is of a kind that an import can start from.
///
/// `read_errors` has one message for each file that could not be read. They are added to the report.
pub fn import(inputs: &[InputFile], read_errors: &[String]) -> Option<ImportResult> {
    let files: Vec<_> = inputs.iter().map(DetectedFile::new).collect();
    if !files.iter().any(|file| file.kind.is_enough_to_start_import()) {
        return None;
    }

    let mut state = ImportState::default();
    for error in read_errors {
        state.findings.add_read_error(error);
    }
    for file in &files {
        if file.input.is_named_by_user || !file.kind.is_for_unknown_program() {
            warn_of_no_break_space(file.input, &mut state.findings);
        }
    }

    for input in files_of_kind(&files, FileKind::EtcHosts) {
        state.hosts.read_etc_hosts(input, &mut state.findings);
    }
    for input in files_of_kind(&files, FileKind::Hostname) {
        state.hosts.read_hostname_file(input);
    }
    kubernetes::read(&files, &mut state);
    inventory::read(&files, &mut state);
    let used_paths = services::read(&files, &mut state);
    etcd::check_and_record(&mut state);
    report_unused_files(&files, &used_paths, &mut state.findings);

    let (cluster_file, report) = cluster_file::build(state);
    Some(ImportResult { cluster_file, report })
}

/// Warns of the first no-break space in the file that is not in a quoted string or a comment.
///
/// Text copied from a web page often has this character. Programs do not treat it as a space, so a setting is lost.
fn warn_of_no_break_space(input: &InputFile, findings: &mut Findings) {
    for (location, line) in input.file.content_lines() {
        let unquoted_start = line.split(['"', '\'', '#']).next().unwrap_or_default();
        if unquoted_start.contains(NO_BREAK_SPACE) {
            let message = "this line has a no-break space. Replace it with an ordinary space";
            findings.add(SYNTAX, Warn, location, message);
            return;
        }
    }
}

/// Reports the files that have no reader of their own, and that no other file refers to.
fn report_unused_files(files: &[DetectedFile<'_>], used_paths: &BTreeSet<String>, findings: &mut Findings) {
    for DetectedFile { kind, input } in files {
        if kind.is_for_unknown_program() && !used_paths.contains(&input.file.path) {
            findings.add_skipped_file(input, input.unusable_reason().unwrap_or("it was not used"));
        }
    }
}

/// The fuzz target. Imports one host's files, and panics if the cluster file is invalid but the report does not fail.
///
/// `bytes` holds the files, separated by NULs. The first line of each is its path.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    use joinwright_model::report::Status::Fail;
    use joinwright_model::text_file::TextFile;

    let mut inputs = Vec::new();
    for part in String::from_utf8_lossy(bytes).split('\0') {
        let (path, text) = part.split_once('\n').unwrap_or((part, ""));
        inputs.push(InputFile {
            file: TextFile::new(format!("host/{path}"), text),
            folder: "host".into(),
            path_on_host: Some(format!("/{path}")),
            is_named_by_user: false,
            is_binary: false,
        });
    }

    if let Some(ImportResult { cluster_file, report }) = import(&inputs, &[]) {
        let (cluster, _) = crate::config::Cluster::read(cluster_file.as_bytes());
        assert!(cluster.is_some() || report.status == Fail, "{cluster_file}");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLES: [&str; 5] = [
        "hand-written-etcd/alpha",
        "kubeadm",
        "kubespray",
        "hosts.yaml",
        "stacked",
    ];

    /// A regular expression for the text that an edit inserts.
    const INSERTED_TEXT: &str = r#"[\[\]{}:=,"'\n #$*&!a1.é-]{0,3}"#;

    /// Returns the files of a sample in `tests/imports`, in the format that `fuzz` takes.
    fn fuzz_input(sample: &str) -> String {
        let sample_path = format!("{}/tests/imports/{sample}", env!("CARGO_MANIFEST_DIR"));
        let mut text = String::new();
        for input in collect::collect_files(&[sample_path.into()]).unwrap().inputs {
            let path = input.path_on_host.as_ref().unwrap_or(&input.file.path);
            text += &format!("{}\n{}\0", path.trim_start_matches('/'), input.file.text);
        }
        text
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 1000, ..Default::default() })]

        #[test]
        fn damaged_input_gives_a_valid_cluster_file_or_a_failed_report(
            mut text in select(SAMPLES.map(fuzz_input).to_vec()),
            edits in prop::collection::vec((any::<Index>(), 0..12usize, INSERTED_TEXT), 0..4),
        ) {
            for (position, removed_length, inserted) in edits {
                let start = text.floor_char_boundary(position.index(text.len()));
                let end = text.floor_char_boundary(start + removed_length);
                text.replace_range(start..end, &inserted);
            }
            fuzz(text.as_bytes());
        }
    }
}
