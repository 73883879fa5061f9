//! The lab, as the scenarios use it. See docs/testing.md.

mod checked;
mod cluster;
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
