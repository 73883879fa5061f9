//! A client that keeps writing to etcd, and remembers what was acknowledged.

use std::collections::BTreeSet;

use crate::Host;

pub struct Writer<'a> {
    host: &'a Host<'a>,
    members: Vec<u8>,
}

impl<'a> Writer<'a> {
    /// Each write goes to the next of `members`, whether that is up or not.
    pub fn start(host: &'a Host<'a>, members: &[u8]) -> Self {
        let put = Host::etcdctl(&[0], "--command-timeout 500ms put /written/$key x").replace(".0:", ".$member:");
        let script = format!(
            "while :; do for member in {}; do key=$((key + 1)); {put} && echo $key >>/root/acknowledged; sleep 0.25; done; done",
            joinwright_model::join(members, " ")
        );
        host.sh(&format!(
            "echo '{script}' >/root/writer; : >/root/acknowledged; systemd-run --unit writer bash /root/writer"
        ));
        let writer = Self {
            host,
            members: members.to_vec(),
        };
        writer.goes_on();
        writer
    }

    /// Waits for a write that begins after this call to be acknowledged.
    #[track_caller]
    pub fn goes_on(&self) {
        let before = self.host.sh("wc -l </root/acknowledged");
        self.host
            .wait_until(&format!("test $(wc -l </root/acknowledged) -gt $(({before} + 1))"));
    }

    /// Stops, and returns the number of acknowledged writes.
    #[track_caller]
    pub fn assert_nothing_is_lost(self) -> usize {
        self.goes_on();
        let acknowledged = self.host.sh("systemctl stop writer; cat /root/acknowledged");
        let stored = self
            .host
            .wait_until(&Host::etcdctl(&self.members, "get --prefix --keys-only /written/"));
        let stored: BTreeSet<_> = stored.lines().filter_map(|key| key.strip_prefix("/written/")).collect();
        let lost: Vec<_> = acknowledged.lines().filter(|key| !stored.contains(key)).collect();
        assert!(lost.is_empty(), "acknowledged and lost: {lost:?}");
        acknowledged.lines().count()
    }
}
