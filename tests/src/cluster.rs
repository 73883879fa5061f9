//! The steps that turn lab hosts into a cluster, as a user would take them: the cluster file, the load balancer and
//! kubeadm.

use std::fs;

use crate::lab::lab_build_directory;
use crate::{Host, INCOMPLETE_CLUSTER_CHECKS, Lab, MACHINE_DEPENDENT_CHECKS};

/// The version of Kubernetes that the lab's hosts have installed.
pub const KUBERNETES_VERSION: &str = "1.34.3";

/// The API endpoint of the lab's clusters, at which the load balancer listens.
pub const ENDPOINT: &str = "api.lab.test:6443";

/// The line of /etc/hosts that resolves the endpoint to the load balancer.
pub(crate) const ENDPOINT_HOSTS_LINE: &str = "10.77.0.10 api.lab.test";

/// HAProxy's config, up to the list of servers.
///
/// Without `timeout check`, a busy API server that takes longer than `inter` to answer would count as down.
const HAPROXY_CONFIG: &str = "defaults
  mode tcp
  timeout connect 2s
  timeout check 10s
  timeout client 1h
  timeout server 1h
  retries 3
  option redispatch
listen api
  bind :6443
  option httpchk GET /readyz
  default-server check-ssl verify none
";

/// How often HAProxy checks an API server, and after how many results it counts as up or down.
const HAPROXY_HEALTH_CHECK: &str = "check inter 2s fastinter 500ms downinter 500ms rise 1 fall 2";

/// Returns a cluster file for the lab. A node is a tuple such as `("w1", 21, "roles: worker")`: its name, its *host
/// number* (the N in 10.77.0.N), and its other keys as YAML.
///
/// The file skips CoreDNS, which few tests need. The disk and the conntrack table belong to the machine
/// that runs the lab. So the file tells the kubelet to tolerate a nearly full disk, and kube-proxy to leave the table's
/// size alone.
pub fn cluster_file(nodes: &[(&str, u8, &str)]) -> String {
    let etcd_version = fs::read_to_string(lab_build_directory().join("etcd-version"));
    let etcd_version = etcd_version.expect("the lab is not built: use tests/run");

    let mut file = format!(
        "apiVersion: joinwright/v1
name: lab
kubernetes: {{version: {KUBERNETES_VERSION}, endpoint: {ENDPOINT}}}
network: {{cni: flannel}}
kubeadm:
  skipPhases: [addon/coredns]
  kubeletConfiguration: {{evictionHard: {{nodefs.available: 100Mi}}, imageGCHighThresholdPercent: 100}}
  kubeProxyConfiguration: {{mode: nftables, conntrack: {{maxPerCore: 0}}}}
"
    );

    // Stacked etcd has to run from the one etcd image that the lab has.
    let is_stacked = nodes.iter().all(|(.., other_keys)| !other_keys.contains("etcd"));
    if is_stacked {
        let image_tag = format!("{}-0", etcd_version.trim());
        file += &format!("  clusterConfiguration: {{etcd: {{local: {{imageTag: {image_tag}}}}}}}\n");
    }

    file += "nodes:\n";
    for (name, number, other_keys) in nodes {
        file += &format!("  - {{name: {name}, address: 10.77.0.{number}, {other_keys}}}\n");
    }
    file
}

/// Adds `bootstrapToken: true` to a cluster file, for hosts that run `kubeadm join` by hand.
pub fn with_bootstrap_token(cluster_file: &str) -> String {
    cluster_file.replace("kubernetes: {", "kubernetes: {bootstrapToken: true, ")
}

/// Returns the same cluster file with an external etcd at `url`. The folder `pki` holds ca.crt, client.crt and
/// client.key.
pub fn with_external_etcd(cluster_file: &str, url: &str, pki: &str) -> String {
    // Drop the line with `clusterConfiguration`, which sets the image of a stacked etcd.
    let lines: Vec<_> = cluster_file
        .lines()
        .filter(|line| !line.contains("clusterConfiguration"))
        .collect();
    format!(
        "{}\netcd: {{mode: external, endpoints: '{url}', \
         caFile: {pki}/ca.crt, certFile: {pki}/client.crt, keyFile: {pki}/client.key}}",
        lines.join("\n")
    )
}

impl Lab {
    /// Boots a host that runs HAProxy at the API endpoint, in front of the control planes with these host numbers.
    ///
    /// The host also gets the administrator's kubeconfig, so tests run kubectl on it.
    pub fn boot_load_balancer(&self, control_planes: &[u8]) -> Host<'_> {
        let host = self.boot("lb", 10);

        let mut config = HAPROXY_CONFIG.to_owned();
        for number in control_planes {
            config += &format!("  server cp{number} 10.77.0.{number}:6443 {HAPROXY_HEALTH_CHECK}\n");
        }
        self.write("haproxy.cfg", config);

        let kubeconfig = self.joinwright(&["kubeconfig", "cluster.yaml"]).exits(0).stdout;
        self.write("kubeconfig", kubeconfig);

        host.sh("install -D /lab/share/kubeconfig /root/.kube/config
                 cp /lab/share/haproxy.cfg /etc/haproxy/ && systemctl enable --now haproxy");
        host
    }
}

impl Host<'_> {
    /// Gives containerd the images that this host's role needs, because the lab has no registry to pull them from.
    pub fn import_images(&self) {
        // The files that are rendered for a node (its bundle) include the cluster CA's key only on a control plane.
        let ca_key = format!("{}/files/etc/kubernetes/pki/ca.key", self.bundle());
        let is_control_plane = self.run(&format!("test -e {ca_key}")).has_succeeded();
        let role = if is_control_plane { "control-plane" } else { "worker" };

        let label = format!("lab load_images {}", self.name);
        self.lab
            .run_lab_script(label, &["load_images", &self.name, role])
            .exits(0);
    }

    /// Starts a registry on port 5000, and pushes to it the lab's images whose names match the shell pattern.
    pub fn start_registry(&self, image_pattern: &str) {
        let config = r#"{version: 0.1, storage: {filesystem: {rootdirectory: /srv}}, http: {addr: ":5000"}}"#;
        self.sh(&format!(
            "echo '{config}' >/etc/registry.yaml
             systemd-run docker-registry serve /etc/registry.yaml"
        ));
        self.wait_until("curl -fsS localhost:5000/v2/ && ctr version");

        // `${image#*/}` is the image's name without its registry.
        self.sh(&format!(
            "for image in /lab/images/{image_pattern}.tar; do
               ctr images import --no-unpack $image
             done
             for image in $(ctr images ls -q | grep ^registry); do
               ctr images push --plain-http localhost:5000/${{image#*/}} $image
             done"
        ));
    }

    /// Runs `kubeadm COMMAND` directly, not through the agent, with the file `config` in /etc/kubernetes.
    ///
    /// Before and after, it asserts that `joinwright-agent check` with `check_flags` finds no problem.
    #[track_caller]
    pub fn kubeadm(&self, command: &str, config: &str, check_flags: &str) {
        self.check_when_settled_with(check_flags)
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .assert_clean();

        self.import_images();
        self.sh(&format!("kubeadm {command} --config /etc/kubernetes/{config}"));

        self.check_when_settled_with(check_flags)
            .allowing(MACHINE_DEPENDENT_CHECKS)
            .allowing(INCOMPLETE_CLUSTER_CHECKS)
            .assert_clean();
    }

    /// Runs `kubeadm init` directly. Before and after, `check` with `check_flags` must find no problem.
    #[track_caller]
    pub fn kubeadm_init(&self, check_flags: &str) {
        self.kubeadm("init", "kubeadm.yaml", check_flags);
    }

    /// Runs `kubeadm join` directly. Before and after, `check` with `check_flags` must find no problem.
    #[track_caller]
    pub fn kubeadm_join(&self, check_flags: &str) {
        self.kubeadm("join", "kubeadm.yaml", check_flags);
    }

    /// Returns an etcdctl command line for the members with these host numbers, with the bundle's client certificate.
    pub fn etcdctl_command(members: &[u8], arguments: &str) -> String {
        let urls = members.iter().map(|number| format!("https://10.77.0.{number}:2379"));
        let endpoints = joinwright_model::join(urls, ",");
        let pki = "/etc/joinwright/etcd";
        let tls_flags = format!("--cacert {pki}/ca.crt --cert {pki}/client.crt --key {pki}/client.key");
        format!("etcdctl {tls_flags} --endpoints {endpoints} {arguments}")
    }
}
