//! Runs the commands of `joinwright-agent` on a host, and reads what the agent reports.

use crate::host::WAIT_TIMEOUT;
use crate::{CheckRun, CommandOutput, Host};

/// What `joinwright-agent apply` reported.
pub struct Applied {
    pub changed: bool,
}

impl Host<'_> {
    /// Returns the path, on the host, of its *bundle*: the configs and keys that `joinwright render` made for it.
    pub fn bundle(&self) -> String {
        format!("/lab/share/out/nodes/{}", self.name)
    }

    /// Runs `joinwright-agent` with these arguments, which the shell splits.
    pub fn agent(&self, arguments: &str) -> CommandOutput {
        self.run(&format!("joinwright-agent {arguments}"))
    }

    /// Applies this host's bundle, which must succeed.
    #[track_caller]
    pub fn apply(&self) -> Applied {
        let output = self.agent(&format!("apply {} -o json", self.bundle())).exits(0);
        let changed = output.json()["changed"].as_bool().unwrap();
        Applied { changed }
    }

    /// Runs `joinwright-agent bootstrap` on this host's bundle, with these further arguments.
    pub fn bootstrap(&self, arguments: &str) -> CommandOutput {
        self.agent(&format!("bootstrap {} {arguments}", self.bundle()))
    }

    /// Runs `joinwright-agent converge` on this host's bundle, with these further arguments.
    pub fn converge(&self, arguments: &str) -> CommandOutput {
        self.agent(&format!("converge {} {arguments}", self.bundle()))
    }

    /// Returns the result.json that the last `bootstrap` wrote.
    pub fn bootstrap_result(&self) -> serde_json::Value {
        self.run("cat /var/lib/joinwright/result.json").json()
    }

    /// Installs the agent's service, and starts it.
    #[track_caller]
    pub fn start_service(&self) {
        self.sh("cp /lab/share/bin/joinwright-agent /usr/local/bin/
                 cp /lab/share/joinwright-agent.service /etc/systemd/system/
                 systemctl enable --now joinwright-agent");
    }

    /// Waits until the service exports the metric `joinwright_NAME`, and returns its value.
    pub fn metric(&self, name: &str) -> f64 {
        let script = format!(r"curl -fsS localhost:10291/metrics | grep -oP '^joinwright_{name} \K.*'");
        self.wait_until(&script).parse().unwrap()
    }

    /// Runs `joinwright-agent check` with these arguments.
    #[track_caller]
    pub fn check(&self, arguments: &str) -> CheckRun {
        self.check_with_wrapper("", arguments)
    }

    /// Runs `joinwright-agent check` through a wrapper command, such as `env A=1` or `setpriv`.
    #[track_caller]
    pub fn check_with_wrapper(&self, wrapper: &str, arguments: &str) -> CheckRun {
        let output = self.run(&format!("{wrapper} joinwright-agent check -o json {arguments}"));
        CheckRun::parse(&output, arguments)
    }

    /// Runs `joinwright-agent check --wait`, for a host or a cluster that needs some time to become healthy.
    #[track_caller]
    pub fn check_when_settled(&self) -> CheckRun {
        self.check_when_settled_with("")
    }

    /// Runs `joinwright-agent check --wait` with these further arguments.
    #[track_caller]
    pub fn check_when_settled_with(&self, arguments: &str) -> CheckRun {
        self.check(&format!("--wait {}s {arguments}", WAIT_TIMEOUT.as_secs()))
    }

    /// Waits until the check with the id `check_id` fails.
    ///
    /// It waits for the exit code 1, because `! joinwright-agent check` would also succeed if the command broke.
    #[track_caller]
    pub fn wait_until_check_fails(&self, check_id: &str) {
        self.wait_until(&format!(
            "(joinwright-agent check --only {check_id} || echo exit $?) | grep -x 'exit 1'"
        ));
    }

    /// Runs `script`, which may fail, and gives its output to `joinwright-agent diagnose`. Asserts that `diagnose`
    /// recognises each of the known error messages that `ids` names.
    #[track_caller]
    pub fn assert_diagnosed(&self, script: &str, ids: &[&str]) {
        let end_of_log = self.sh(&format!(
            "({script}) >/run/log.txt 2>&1 </dev/null || true
             tail -n 30 /run/log.txt"
        ));

        let diagnosis = self.agent("diagnose /run/log.txt --no-check -o json").json();
        let mut recognised_ids = Vec::new();
        if let Some(messages) = diagnosis["messages"].as_array() {
            recognised_ids.extend(messages.iter().filter_map(|message| message["id"].as_str()));
        }
        assert!(
            ids.iter().all(|id| recognised_ids.contains(id)),
            "expected {ids:?}: {diagnosis:#}\n{end_of_log}"
        );
    }
}
