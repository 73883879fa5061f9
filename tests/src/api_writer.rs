//! A client that keeps writing to the API endpoint during a test, and retries each write for 10 s.

use std::collections::BTreeSet;

use crate::{ENDPOINT, Host};

/// Creates numbered ConfigMaps. HTTP 409 means that an earlier try has arrived.
const SCRIPT: &str = r#"
for ((number = 1; ; number++)); do
  start=${EPOCHREALTIME/./} result=failed
  while ((${EPOCHREALTIME/./} - start < 10000000)); do
    status=$(curl -sk --cert /root/client.pem --max-time 2 -o /dev/null -w '%{http_code}' \
      --json "{\"metadata\": {\"name\": \"written-$number\"}}" "https://$1/api/v1/namespaces/default/configmaps")
    if [[ $status == 201 || $status == 409 ]]; then result=acknowledged; break; fi
    sleep 0.1
  done
  echo "written-$number $result $(((${EPOCHREALTIME/./} - start) / 1000)) $(date +%T)" >>/root/writes
  sleep 0.5
done
"#;

/// A systemd unit on a host that has the administrator's kubeconfig.
pub struct ApiWriter<'a> {
    host: &'a Host<'a>,
}

impl<'a> ApiWriter<'a> {
    /// Starts writing, and waits until a write is acknowledged.
    pub fn start(host: &'a Host<'a>) -> Self {
        host.lab.write("api-writer", SCRIPT);
        host.sh(&format!(
            "for field in client-certificate client-key; do
               kubectl config view --raw -o \"jsonpath={{.users[0].user.$field-data}}\" | base64 -d
             done >/root/client.pem
             systemd-run --unit api-writer bash /lab/share/api-writer {ENDPOINT}"
        ));
        host.wait_until("grep acknowledged /root/writes");
        Self { host }
    }

    /// Stops writing. Asserts that no write has failed, and that the cluster has every one.
    #[track_caller]
    pub fn assert_nothing_failed_or_is_lost(self) {
        let log = self.host.sh("systemctl stop api-writer; cat /root/writes");
        let writes: Vec<Vec<_>> = log.lines().map(|line| line.split(' ').collect()).collect();
        let failed: Vec<_> = writes.iter().filter(|write| write[1] != "acknowledged").collect();
        assert!(failed.is_empty(), "these writes failed for 10 s: {failed:?}");

        let names = self
            .host
            .wait_until("kubectl get configmaps -o 'jsonpath={.items[*].metadata.name}'");
        let stored: BTreeSet<_> = names.split(' ').collect();
        let lost: Vec<_> = writes.iter().filter(|write| !stored.contains(write[0])).collect();
        assert!(lost.is_empty(), "acknowledged and lost: {lost:?}");

        let slowest = writes
            .iter()
            .map(|write| write[2].parse::<u32>().unwrap())
            .max()
            .unwrap();
        eprintln!("{} writes, of which the slowest took {slowest} ms", writes.len());
    }
}
