//! What a bare host finds around it: a repository, a registry, a proxy and a workstation, all on one host.

use joinwright_tests::{ENDPOINT, Host, Lab, Ran, cluster_file, repository};

pub const SERVER: &str = "roles: [control-plane, etcd]";
pub const WORKER: &str = "roles: worker";
/// Only the proxy knows this name, so nothing can go round it.
pub const DEPOT: &str = "http://depot.lab.test:8080";
pub const PASSWORD: &str = "hunter2";

pub struct Site {
    pub lab: Lab,
    /// The cluster file's lines that point here.
    pub settings: String,
}

impl Site {
    pub fn new() -> Self {
        let lab = Lab::default();
        lab.run("strip", &["-o", "agent", "bin/joinwright-agent"]).exits(0);
        let sha256 = &lab.run("sha256sum", &["agent"]).exits(0).stdout[..64];
        let key =
            serde_json::to_string(&std::fs::read_to_string(Lab::program("../repository/key.asc")).unwrap()).unwrap();
        let settings = format!(
            "agent: {{source: {{url: '{DEPOT}/share/agent', sha256: '{sha256}'}}}}
proxy: http://lab:{PASSWORD}@10.77.0.10:3128
registryMirrors: {{registry.k8s.io: 'http://depot.lab.test:5000'}}
ssh: {{user: ops, port: 2222, keyFile: /root/key}}
packages:
  containerd: 1.7
  repositories:
    - {{deb: '{DEPOT}/repository/deb', key: {key}}}
    - {{rpm: '{DEPOT}/repository/rpm', key: 'file:///lab/repository/key.asc'}}
"
        );
        Self { lab, settings }
    }

    pub fn file(&self, nodes: &[(&str, u8, &str)]) -> String {
        cluster_file(nodes).replace(ENDPOINT, "10.77.0.10:6443") + &self.settings
    }

    /// After the first render. It is also the load balancer, and has kubectl and Ansible.
    pub fn open(&self) -> Host<'_> {
        let admin = self.lab.balancer(&[11, 12, 13]);
        self.lab
            .run("cp", &["-r", repository().join("ansible").to_str().unwrap(), "."])
            .exits(0);
        admin.sh(&format!(
            "echo 10.77.0.10 depot.lab.test >>/etc/hosts
             printf '%s\\n' 'Port 3128' 'BasicAuth lab {PASSWORD}' >/etc/tinyproxy.conf
             systemd-run busybox httpd -f -p 8080 -h /lab
             ssh-keygen -q -t ed25519 -N '' -f /root/key"
        ));
        start_proxy(&admin);
        admin
    }
}

pub fn start_proxy(admin: &Host<'_>) {
    admin.sh("systemd-run -u proxy --collect tinyproxy -d -c /etc/tinyproxy.conf");
    admin.wait_until(&format!(
        "curl -fsSx http://lab:{PASSWORD}@localhost:3128 {DEPOT}/repository/key.asc"
    ));
}

/// `images` is a pattern for their names.
pub fn serve_images(admin: &Host<'_>, images: &str) {
    admin.sh("echo '{version: 0.1, storage: {filesystem: {rootdirectory: /srv}}, http: {addr: \":5000\"}}' >/etc/registry.yaml
              systemd-run docker-registry serve /etc/registry.yaml");
    admin.wait_until("curl -fsS localhost:5000/v2/ && ctr version");
    admin.sh(&format!(
        "for image in /lab/images/{images}.tar; do ctr images import --no-unpack $image; done
         for image in $(ctr images ls -q | grep ^registry); do ctr images push --plain-http localhost:5000/${{image#*/}} $image; done"
    ));
}

/// A bare host on which the workstation may log in.
pub fn with_ssh<'a>(admin: &Host<'a>, name: &str, number: u8) -> Host<'a> {
    let (host, key) = (admin.lab.boot_bare(name, number), admin.sh("cat /root/key.pub"));
    host.sh(&format!(
        "useradd -m -p '*' ops; echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
         echo {key} | install -D /dev/stdin /home/ops/.ssh/authorized_keys
         echo Port 2222 >/etc/ssh/sshd_config.d/port.conf; systemctl restart ssh"
    ));
    admin.wait_until(&format!(
        "mkdir -p /root/.ssh; ssh-keyscan -p 2222 {} >>/root/.ssh/known_hosts",
        host.address()
    ));
    host
}

pub fn play(admin: &Host<'_>, arguments: &str) -> Ran {
    admin.run(&format!(
        "export LC_ALL=C.UTF-8
         test -d /root/.ansible/collections || ansible-galaxy collection install --offline /lab/share/ansible
         ansible-playbook -i /lab/share/out/inventory.yaml joinwright.kubeadm.{arguments}"
    ))
}

/// The hosts that the recap shows with a change.
pub fn changed(played: &Ran) -> Vec<&str> {
    let recap = played
        .stdout
        .lines()
        .filter(|line| line.contains(": ok=") && !line.contains("changed=0"));
    recap.filter_map(|line| line.split(' ').next()).collect()
}

#[track_caller]
pub fn assert_no_secret(lab: &Lab, text: &str) {
    let token = lab
        .run("sh", &["-c", "cat secrets/lab/bootstrap-token"])
        .exits(0)
        .stdout;
    // The last is how a gzip file starts in base64.
    for secret in [token.trim(), PASSWORD, "PRIVATE KEY", "H4sI"] {
        assert!(!text.contains(secret), "{secret} is in: {text}");
    }
}

/// The first boot with a seed, which `script` makes in the seed's folder.
pub fn seed(host: &Host<'_>, script: &str) {
    host.sh(&format!(
        "mkdir -p /var/lib/cloud/seed/nocloud; cd /var/lib/cloud/seed/nocloud
         cp /lab/share/out/cloud-init/{}/* .; {script}
         cloud-init schema -c user-data; rm /etc/cloud/cloud-init.disabled",
        host.name
    ));
    host.reboot();
}
