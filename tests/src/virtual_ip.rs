//! Helpers for a cluster whose endpoint is a virtual address, which keepalived holds.

use crate::{ENDPOINT, Host};

/// The virtual address of the lab's clusters.
pub const VIRTUAL_IP: &str = "10.77.0.10";

/// Returns the same cluster file, with the virtual address in place of the load balancer.
pub fn with_virtual_ip(cluster_file: &str) -> String {
    cluster_file.replace(&format!("endpoint: {ENDPOINT}"), &format!("virtualIP: {VIRTUAL_IP}"))
}

/// Returns those of `hosts` that have `address` on an interface.
pub fn holders<'a, 'lab>(address: &str, hosts: &[&'a Host<'lab>]) -> Vec<&'a Host<'lab>> {
    let holds = |host: &&Host<'_>| !host.sh(&format!("ip -brief address show to {address}")).is_empty();
    hosts.iter().copied().filter(holds).collect()
}

/// Waits until exactly one of `hosts` has `address`, and returns it.
#[track_caller]
pub fn wait_for_one_holder<'a, 'lab>(address: &str, hosts: &[&'a Host<'lab>]) -> &'a Host<'lab> {
    let deadline = std::time::Instant::now() + crate::host::WAIT_TIMEOUT;
    loop {
        let holders = holders(address, hosts);
        if let [holder] = holders[..] {
            return holder;
        }
        assert!(
            std::time::Instant::now() < deadline,
            "{} hosts hold {address}",
            holders.len()
        );
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

impl Host<'_> {
    /// Cuts the power so that nothing gets out. Killing the processes alone would let the kernel close their connections.
    pub fn cut_power_silently(&self) {
        self.lab.on_switch(&format!("ip link set v-{} down", self.name));
        self.cut_power();
    }
}
