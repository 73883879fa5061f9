//! Sets up the servers that a host needs to install Kubernetes, and has helpers to set hosts up with Ansible or
//! cloud-init.
//!
//! A *lab* is a test's own network of simulated hosts. One host, the administrator's workstation at 10.77.0.10, is also
//! the package repository, the image registry, the proxy and the load balancer.

use joinwright_tests::{CommandOutput, ENDPOINT, Host, Lab, cluster_file, repository};

pub const CONTROL_PLANE_WITH_ETCD: &str = "roles: [control-plane, etcd]";
pub const WORKER: &str = "roles: worker";
/// The web server that serves the workstation's /lab. Only the proxy can resolve its name, so no host can bypass the
/// proxy.
pub const FILE_SERVER: &str = "http://depot.lab.test:8080";
const PROXY_PASSWORD: &str = "hunter2";

/// A node in the cluster file: its name, the last byte of its address, and its other settings.
pub type Node<'a> = (&'a str, u8, &'a str);

/// A lab whose cluster files use the servers on the workstation.
pub struct Site {
    pub lab: Lab,
    /// The cluster file's settings for those servers. `packages` comes last, so that `with_packages` can replace it.
    settings: String,
}

impl Site {
    /// Creates the lab, and puts the agent's binary on the file server. No host is booted yet.
    pub fn new() -> Self {
        let lab = Lab::default();
        lab.run("strip", &["-o", "agent", "bin/joinwright-agent"]).exits(0);
        let agent_sha256 = &lab.run("sha256sum", &["agent"]).exits(0).stdout[..64];

        let repository_key = std::fs::read_to_string(Lab::program("../repository/key.asc")).unwrap();
        let quoted_key = serde_json::to_string(&repository_key).unwrap();
        let settings = format!(
            "agent: {{source: {{url: '{FILE_SERVER}/share/agent', sha256: '{agent_sha256}'}}}}
proxy: http://lab:{PROXY_PASSWORD}@10.77.0.10:3128
registryMirrors: {{registry.k8s.io: 'http://depot.lab.test:5000'}}
ssh: {{user: ops, port: 2222, keyFile: /root/key}}
packages:
  containerd: 1.7
  repositories:
    - {{deb: '{FILE_SERVER}/repository/deb', key: {quoted_key}}}
    - {{rpm: '{FILE_SERVER}/repository/rpm', key: 'file:///lab/repository/key.asc'}}
"
        );
        Self { lab, settings }
    }

    /// Returns a cluster file for these nodes that uses the servers on the workstation.
    pub fn cluster_file(&self, nodes: &[Node<'_>]) -> String {
        cluster_file(nodes).replace(ENDPOINT, "10.77.0.10:6443") + &self.settings
    }

    /// Boots the workstation, and starts its load balancer, file server and proxy.
    ///
    /// Call it after the first render, because its kubectl needs the cluster's CA.
    pub fn boot_workstation(&self) -> Host<'_> {
        // The backends are the control planes, at 10.77.0.11 to 10.77.0.13.
        let workstation = self.lab.boot_load_balancer(&[11, 12, 13]);

        // Put the Ansible collection in the shared folder, from which `run_playbook` installs it.
        let collection = repository().join("ansible");
        self.lab.run("cp", &["-r", collection.to_str().unwrap(), "."]).exits(0);

        workstation.sh(&format!(
            "echo 10.77.0.10 depot.lab.test >>/etc/hosts
             printf '%s\\n' 'Port 3128' 'BasicAuth lab {PROXY_PASSWORD}' >/etc/tinyproxy.conf
             systemd-run busybox httpd -f -p 8080 -h /lab
             ssh-keygen -q -t ed25519 -N '' -f /root/key"
        ));
        start_proxy(&workstation);
        workstation
    }
}

/// Replaces the value of `packages` in a file that `Site::cluster_file` returned.
pub fn with_packages(cluster_file: &str, value: &str) -> String {
    let (other_settings, _) = cluster_file.split_once("packages:").unwrap();
    format!("{other_settings}packages: {value}")
}

/// Starts the proxy, and waits until the file server answers through it.
pub fn start_proxy(workstation: &Host<'_>) {
    workstation.sh("systemd-run -u proxy --collect tinyproxy -d -c /etc/tinyproxy.conf");
    workstation.wait_until(&format!(
        "curl -fsSx http://lab:{PROXY_PASSWORD}@localhost:3128 {FILE_SERVER}/repository/key.asc"
    ));
}

/// Boots a host without Kubernetes at 10.77.0.`number`. The workstation can log in there with SSH, as the user `ops`,
/// and use sudo.
pub fn boot_with_ssh<'a>(workstation: &Host<'a>, name: &str, number: u8) -> Host<'a> {
    let host = workstation.lab.boot_bare(name, number);
    let public_key = workstation.sh("cat /root/key.pub");
    host.sh(&format!(
        "useradd -m -p '*' ops
         echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
         echo {public_key} | install -D /dev/stdin /home/ops/.ssh/authorized_keys
         echo Port 2222 >/etc/ssh/sshd_config.d/port.conf
         systemctl restart ssh"
    ));

    let address = host.address();
    workstation.wait_until(&format!(
        "mkdir -p /root/.ssh
         ssh-keyscan -p 2222 {address} >>/root/.ssh/known_hosts"
    ));
    host
}

/// Runs one of the collection's playbooks. The first call installs the collection.
pub fn run_playbook(workstation: &Host<'_>, name_and_arguments: &str) -> CommandOutput {
    workstation.run(&format!(
        "export LC_ALL=C.UTF-8
         test -d /root/.ansible/collections || ansible-galaxy collection install --offline /lab/share/ansible
         ansible-playbook -i /lab/share/out/inventory.yaml joinwright.kubeadm.{name_and_arguments}"
    ))
}

/// Returns the hosts that a playbook's recap shows as changed.
pub fn changed_hosts(playbook: &CommandOutput) -> Vec<&str> {
    let recap_lines = playbook.stdout.lines().filter(|line| line.contains(": ok="));
    recap_lines
        .filter(|line| !line.contains("changed=0"))
        .filter_map(|line| line.split(' ').next())
        .collect()
}

/// Asserts that the text holds no bootstrap token, proxy password, private key or base64-encoded gzip archive.
#[track_caller]
pub fn assert_no_secret(lab: &Lab, text: &str) {
    let token = lab.run("sh", &["-c", "cat secrets/lab/bootstrap-token"]).exits(0);
    let start_of_gzip_in_base64 = "H4sI";
    for secret in [
        token.stdout.trim(),
        PROXY_PASSWORD,
        "PRIVATE KEY",
        start_of_gzip_in_base64,
    ] {
        assert!(!text.contains(secret), "{secret} is in: {text}");
    }
}

/// Gives the host its seed (its rendered cloud-init files), enables cloud-init, and reboots.
pub fn reboot_with_seed(host: &Host<'_>) {
    let no_edit = "true";
    reboot_with_edited_seed(host, no_edit);
}

/// Like `reboot_with_seed`, but first runs `edit_script` in the seed's folder.
pub fn reboot_with_edited_seed(host: &Host<'_>, edit_script: &str) {
    let name = &host.name;
    host.sh(&format!(
        "mkdir -p /var/lib/cloud/seed/nocloud
         cd /var/lib/cloud/seed/nocloud
         cp /lab/share/out/cloud-init/{name}/* .
         {edit_script}
         cloud-init schema -c user-data
         rm /etc/cloud/cloud-init.disabled"
    ));
    host.reboot();
}

/// Waits until cloud-init has finished, and asserts that it has succeeded.
#[cfg(feature = "full")]
#[track_caller]
pub fn wait_for_cloud_init(host: &Host<'_>) {
    host.wait_until("test -e /run/cloud-init/result.json");
    host.sh("cloud-init status --wait --long || { tail -n 60 /var/log/cloud-init-output.log; exit 1; }");
}
