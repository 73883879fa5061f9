//! A client that keeps writing to etcd during a test, to prove that no acknowledged write is lost.

use std::collections::BTreeSet;

use crate::Host;

/// A systemd unit on a host that puts numbered keys into etcd, and records the numbers that etcd acknowledged.
pub struct EtcdWriter<'a> {
    host: &'a Host<'a>,
    /// The etcd members, each as its *host number*: the N in its address 10.77.0.N.
    members: Vec<u8>,
}

impl<'a> EtcdWriter<'a> {
    /// Starts writing from `host`, and waits until a write is acknowledged.
    ///
    /// `members` are host numbers. Each write goes to the next of them, whether that member is up or not.
    pub fn start(host: &'a Host<'a>, members: &[u8]) -> Self {
        // Build the command for the address 10.77.0.0, and replace its last 0 with the script's loop variable.
        let put =
            Host::etcdctl_command(&[0], "--command-timeout 500ms put /written/$key x").replace(".0:", ".$member:");
        let member_list = joinwright_model::join(members, " ");
        let script = format!(
            "while :; do
               for member in {member_list}; do
                 key=$((key + 1))
                 {put} && echo $key >>/root/acknowledged
                 sleep 0.25
               done
             done"
        );
        host.sh(&format!(
            "echo '{script}' >/root/writer
             : >/root/acknowledged
             systemd-run --unit writer bash /root/writer"
        ));

        let writer = Self {
            host,
            members: members.to_vec(),
        };
        writer.wait_for_write();
        writer
    }

    /// Waits until etcd acknowledges a write that began after this call.
    #[track_caller]
    pub fn wait_for_write(&self) {
        let count_before = self.host.sh("wc -l </root/acknowledged");
        // Wait for two more acknowledgements, because the first may be for a write that is already under way.
        self.host.wait_until(&format!(
            "test $(wc -l </root/acknowledged) -gt $(({count_before} + 1))"
        ));
    }

    /// Stops writing, asserts that etcd holds every acknowledged write, and returns how many there were.
    #[track_caller]
    pub fn assert_nothing_is_lost(self) -> usize {
        self.wait_for_write();
        let acknowledged = self.host.sh("systemctl stop writer; cat /root/acknowledged");

        let list_keys = Host::etcdctl_command(&self.members, "get --prefix --keys-only /written/");
        let keys = self.host.wait_until(&list_keys);
        let stored: BTreeSet<_> = keys.lines().filter_map(|key| key.strip_prefix("/written/")).collect();

        let lost: Vec<_> = acknowledged.lines().filter(|key| !stored.contains(key)).collect();
        assert!(lost.is_empty(), "acknowledged and lost: {lost:?}");
        acknowledged.lines().count()
    }
}
