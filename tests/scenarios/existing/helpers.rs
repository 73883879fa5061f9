//! Helpers that several tests in this folder use.

use joinwright_tests::Host;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// The factor by which the number of generated inputs is multiplied.
const SCALE: usize = if cfg!(feature = "full") { 10 } else { 1 };

/// Generates `count` values, or ten times as many in the full suite. They are the same in every run.
pub fn generate<S: Strategy>(count: usize, strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count * SCALE)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}

/// Copies files from the host to `folder`, which is relative to the folder that the test shares with its hosts.
///
/// `tar_command` runs on the host, and must print an archive of the files.
pub fn copy_from_host(host: &Host<'_>, tar_command: &str, folder: &str) {
    // A host cannot write to the shared folder, and `sh` returns only text.
    let encoded_archive = host.sh(&format!("{tar_command} | base64"));
    host.lab.write("fetched", encoded_archive);

    let unpack = format!("mkdir -p {folder}; base64 -d fetched | tar -xC {folder}");
    host.lab.run("sh", &["-ec", &unpack]).exits(0);
}
