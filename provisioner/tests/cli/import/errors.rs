//! Tests that `import` reports each mistake in a file as a *finding*, with an id and evidence of the mistake.

use super::{import, project_with_samples};
use crate::project::{FAILED, Project};

#[test]
fn each_error_is_reported_with_its_file_and_line() {
    // Each case breaks a sample: (file, old text, new text, the expected finding's id, part of its evidence).
    #[rustfmt::skip]
    let cases = [
        ("kubeadm/kubeadm.yaml", "v1.34.3", "v1.33.1", "import.disagreement", "kubeadm.yaml:12"),
        ("kubeadm/kubeadm.yaml", "Address: 198.51.100.11}", "Address: 198.51.100.21}", "import.disagreement", "control-plane is true"),
        ("kubeadm/kubeadm.yaml", "point: api.example", "point: <LOAD_BALANCER>:6443", "import.placeholder", "kubeadm.yaml:13"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "\"${POD_CIDR}\"", "import.placeholder", "kubeadm.yaml:14"),
        ("kubeadm/kubeadm.yaml", "office", "{{ name }}", "import.syntax", "kubeadm.yaml:11: this line has a template"),
        ("kubeadm/kubeadm.yaml", "maxPods: 200", "maxPods: 'hunter2\n\t", "import.syntax", "kubeadm.yaml:2"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta2", "kubeadm.config", "kubeadm.yaml:9: v1beta2 is refused"),
        ("kubeadm/kubeadm.yaml", "v1beta4", "v1beta3", "kubeadm.config", "apiServer.extraArgs must be a map"),
        ("kubeadm/kubeadm.yaml", "10.244.0.0/16", "198.51.0.0/16", "import.invalid", "198.51"),
        ("kubeadm/kubeadm.yaml", "100.11}", "100.11, bindPort: 8443}", "import.unsupported", "kubeadm.yaml:5"),
        ("kubespray/inventory.ini", "node[1:2]:2222", "ansible_ssh_pass=hunter2", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "ansible_user=", "pw: hunter2=", "import.syntax", "inventory.ini:20"),
        ("kubespray/inventory.ini", "node[1:2]", "node[01:2]", "import.syntax", "inventory.ini:13"),
        ("kubespray/inventory.ini", "=hunter2", "='hunter2", "import.syntax", "inventory.ini:3: a quote"),
        ("kubespray/inventory.ini", "ip=198.51.100.11", "ip='{{ a }}'", "import.placeholder", "inventory.ini:2"),
        ("kubespray/inventory.ini", "[all:vars]", "[kube-node:children]\nk8s-cluster\n[all:vars]", "import.syntax", "would contain itself"),
        ("stacked/etc/kubernetes/manifests/etcd.yaml", "--name=cp1", "--enable-v2=true", "etcd.config", "etcd.yaml:9"),
        ("hand-written-etcd/bravo/etc/hosts", "100.52", "100.59", "import.disagreement", "carol is 198.51.100.59"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "office", "home", "import.disagreement", "etcd.token is home"),
        ("hand-written-etcd/bravo/etc/etcd/etcd.conf", "http://bravo:2379", "http://me:hunter2@${HOST}:2379", "import.placeholder", "etcd.conf:7"),
    ];
    for (path, old, new, id, evidence) in cases {
        let project = project_with_samples();
        assert!(project.read(path).contains(old), "{old}");
        project.write(path, project.read(path).replace(old, new));

        let sample = path.split('/').next().unwrap();
        import(&project, sample, FAILED).assert_finding(id, &["fail", evidence]);
    }
}

#[test]
fn an_unclosed_quote_is_reported() {
    let project = Project::empty();
    project.write("a/etcd.conf", "ETCD_NAME=\"a\nETCD_ENABLE_V2=\"true\"\n");
    import(&project, "a", FAILED).assert_finding("import.syntax", &["etcd.conf:1", "has no closing quote"]);
}

#[test]
fn typical_mistakes_in_a_pasted_file_are_explained() {
    let project = project_with_samples();
    let config = project.read("kubeadm/kubeadm.yaml");
    for (text, message) in [
        (format!("```yaml\n{config}```"), "Markdown"),
        (config.replace("clusterName: ", "clusterName:\u{a0}"), "no-break space"),
        (config.replace("  certSANs", "\tcertSANs"), "spaces in place of tabs"),
        (
            "name: a\ndata-dir: /a\nb:\n\tc: d".to_owned(),
            "spaces in place of tabs",
        ),
        ("[masters]\ncp1\u{a0}ip=198.51.100.11".to_owned(), "no-break space"),
        ("// comment\n{\"cniVersion\": \"1.0.0\"}".to_owned(), "not valid JSON"),
        (
            "{\"cniVersion\": \"1.0.0\", \"plugins\": [1,]}".to_owned(),
            "not valid JSON: ",
        ),
    ] {
        project.write("pasted", text);
        import(&project, "pasted", FAILED).assert_finding("import.syntax", &["pasted:", message]);
    }
}
