//! The library with which the scenarios and the benchmarks drive the lab. See docs/testing.md.
//!
//! The lab simulates Linux hosts on one machine, each in its own namespaces and with its own systemd. A test creates a
//! [`Lab`], renders a cluster file in it, boots [`Host`]s, and runs commands on them.

/// Runs `joinwright-agent` on a host.
mod agent;
/// Writes to the API in the background, to prove that it stays available.
mod api_writer;
/// Asserts on the report of `joinwright-agent check`.
mod check_run;
/// Sets up a cluster: the cluster file, the load balancer and kubeadm.
mod cluster;
/// Runs a command, and asserts on its output.
mod command;
/// Writes to etcd in the background, to prove that no write is lost.
mod etcd_writer;
/// Enables a host's firewall, and probes its ports.
mod firewall;
pub mod five_nodes;
/// A manifest of Flannel's shape that works in the lab.
mod flannel_stand_in;
/// Boots a host, and runs scripts on it.
mod host;
/// Creates the lab and its shared directory.
mod lab;
/// Sets up a pod network, and tests it with pods.
mod pod_network;
/// Simulates many hosts that enrol in a pool.
pub mod simulated_pool;
/// A cluster of the previous Kubernetes release, installed from packages.
pub mod upgradable;
/// Finds and moves the virtual address.
pub mod virtual_ip;
/// Boots a host that is a virtual machine.
mod virtual_machine;

pub use agent::Applied;
pub use api_writer::ApiWriter;
pub use check_run::{CheckRun, INCOMPLETE_CLUSTER_CHECKS, MACHINE_DEPENDENT_CHECKS};
pub use cluster::{ENDPOINT, KUBERNETES_VERSION, cluster_file, with_bootstrap_token, with_external_etcd};
pub use command::CommandOutput;
pub use etcd_writer::EtcdWriter;
pub use flannel_stand_in::flannel_stand_in;
pub use host::Host;
pub use lab::{Lab, cache, repository};

/// Calls `work` for each item on a thread of its own, and returns the results in the order of the items.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[cfg(test)]
mod tests {
    /// The file tests/parts divides the test suite into parts. The script tests/run runs only the test programs that
    /// are listed there, so a new one must be added.
    #[test]
    fn every_test_program_is_in_a_part() {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["metadata", "--no-deps", "--format-version=1"]);
        let metadata = crate::CommandOutput::capture("cargo metadata".to_owned(), &mut cargo).json();
        let words_of_parts: Vec<_> = include_str!("../parts").split_whitespace().collect();

        for package in metadata["packages"].as_array().unwrap() {
            for target in package["targets"].as_array().unwrap() {
                if target["kind"][0] != "test" {
                    continue;
                }
                let name = target["name"].as_str().unwrap();
                let is_listed = words_of_parts.windows(2).any(|pair| pair == ["--test", name]);
                assert!(is_listed, "add {name} to tests/parts");
            }
        }
    }
}
