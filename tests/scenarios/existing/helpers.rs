//! Helpers that several of these tests use.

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

/// Runs `tar_command` on the host, and unpacks the archive that it prints into `folder` in the lab's shared folder.
pub fn copy_from_host(host: &Host<'_>, tar_command: &str, folder: &str) {
    let encoded_archive = host.sh(&format!("{tar_command} | base64"));
    host.lab.write("fetched", encoded_archive);

    let unpack = format!("mkdir -p {folder}; base64 -d fetched | tar -xC {folder}");
    host.lab.run("sh", &["-ec", &unpack]).exits(0);
}
