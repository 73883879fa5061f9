//! The lab, as the scenarios use it. See docs/testing.md.

mod checked;
mod cluster;
pub mod five_nodes;
mod host;
mod lab;
mod ran;
mod writer;

pub use checked::{Checked, FORMING, MACHINE};
pub use cluster::{ENDPOINT, KUBERNETES, cluster_file, with_token};
pub use host::Host;
pub use lab::{Lab, cache, repository};
pub use ran::Ran;
pub use writer::Writer;

pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[cfg(test)]
mod tests {
    /// tests/run runs only what tests/parts names, so a new test program must be added there.
    #[test]
    fn every_test_program_is_in_a_part() {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["metadata", "--no-deps", "--format-version=1"]);
        let metadata = crate::Ran::of("cargo metadata".to_owned(), &mut cargo).json();
        let words: Vec<_> = include_str!("../parts").split_whitespace().collect();
        for package in metadata["packages"].as_array().unwrap() {
            for target in package["targets"].as_array().unwrap() {
                let name = target["name"].as_str().unwrap();
                let is_listed = words.windows(2).any(|pair| pair == ["--test", name]);
                assert!(is_listed || target["kind"][0] != "test", "add {name} to tests/parts");
            }
        }
    }
}
