//! Tests what `render` makes of the manifests of the CNI plugin and of `addons`.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use crate::project::{BAD_INPUT, CHANGES_FOUND, CLUSTER, Project, edited_cluster};

/// Has only what joinwright looks for in Flannel's manifest.
const FLANNEL: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg}
data:
  cni-conf.json: '{"plugins": [{"type": "flannel", "delegate": {}}]}'
  net-conf.json: '{"Network": "192.0.2.0/24", "EnableNFTables": true, "Backend": {"Type": "vxlan"}}'
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds}
spec: {template: {spec: {containers: [{name: kube-flannel, args: [--kube-subnet-mgr]}]}}}
"#;
const CALICO: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: tigera-operator}}";

fn project_with_cni(fields: &str, manifest: &str) -> Project {
    let project = Project::new(edited_cluster(
        "podSubnet: 10.244.0.0/16",
        &format!("podSubnet: 10.8.0.0/16\n  cni: {{manifest: cni.yaml, {fields}}}"),
    ));
    project.write("cni.yaml", manifest);
    project
}

fn read_manifest(project: &Project, name: &str) -> Vec<Json> {
    project.read_bundle_documents("cp2", &format!("/etc/joinwright/addons/{name}.yaml"))
}

#[test]
fn flannel_gets_the_subnet_backend_mtu_and_interface() {
    let mut pod_templates = HashSet::new();
    for (fields, backend, pod_mtu) in [
        ("", json!({"Type": "vxlan"}), Json::Null),
        ("mtu: 1400", json!({"Type": "vxlan", "MTU": 1450}), json!(1400)),
        (
            "mtu: 1400, encapsulation: wireguard",
            json!({"Type": "wireguard", "MTU": 1480}),
            json!(1400),
        ),
        (
            "mtu: 1400, encapsulation: host-gw",
            json!({"Type": "host-gw"}),
            json!(1400),
        ),
    ] {
        let project = project_with_cni(&format!("name: flannel, {fields}"), FLANNEL);
        project.render();
        let objects = read_manifest(&project, "cni-1");
        let config = |key: &str| serde_json::from_str::<Json>(objects[0]["data"][key].as_str().unwrap()).unwrap();
        assert_eq!(
            config("net-conf.json"),
            json!({"Network": "10.8.0.0/16", "EnableIPv4": true, "EnableIPv6": false, "EnableNFTables": true,
                   "Backend": backend})
        );
        assert_eq!(config("cni-conf.json")["plugins"][0]["delegate"]["mtu"], pod_mtu);
        assert_eq!(
            objects[1]["spec"]["template"]["spec"]["containers"][0]["env"],
            json!([{"name": "FLANNELD_IFACE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}])
        );
        // Otherwise a changed config would not replace the pods.
        assert!(pod_templates.insert(objects[1]["spec"]["template"].to_string()));
        assert!(!project.path("out/nodes/w1/files/etc/joinwright/addons").exists());
    }
}

#[test]
fn a_cni_manifest_of_an_unknown_shape_is_refused() {
    let flannel = |from: &str, to: &str| ("flannel", FLANNEL.replace(from, to));
    let installation = "{apiVersion: operator.tigera.io/v1, kind: Installation, metadata: {name: default}}";
    for ((plugin, manifest), message) in [
        (("flannel", CALICO.to_owned()), "it has no ConfigMap kube-flannel-cfg"),
        (("flannel", format!("{FLANNEL}---{FLANNEL}")), "kube-flannel-cfg twice"),
        (flannel("kind: DaemonSet", "kind: Deployment"), "it has no DaemonSet"),
        (
            flannel(r#"{"Network""#, "{Network"),
            "no JSON object under net-conf.json",
        ),
        (flannel(r#""vxlan""#, r#""vxlan", "Port": 4789"#), "sets Backend.Port"),
        (
            flannel(r#", "delegate": {}"#, ""),
            "no plugin flannel with a `delegate`",
        ),
        (flannel("-mgr]", "-mgr, --iface=eth1]"), "--iface=eth1 would override"),
        (flannel("spec: {template", "spec: 1\nx: {template"), "has no container"),
        (("calico", FLANNEL.to_owned()), "no Deployment tigera-operator"),
        (
            ("calico", format!("{CALICO}\n---\n{installation}")),
            "has an Installation",
        ),
    ] {
        let project = project_with_cni(&format!("name: {plugin}"), &manifest);
        project.assert_refused("render cluster.yaml", BAD_INPUT, message);
        let errors = project.run_json("validate cluster.yaml", BAD_INPUT)["errors"].to_string();
        assert!(errors.contains(message), "{errors}");
    }
}

#[test]
fn calico_gets_an_installation() {
    for (encapsulation, in_pool, bgp) in [
        ("ipip", "IPIP", "Enabled"),
        ("vxlan", "VXLAN", "Disabled"),
        ("none", "None", "Enabled"),
    ] {
        let project = project_with_cni(
            &format!("name: calico, mtu: 1400, encapsulation: {encapsulation}"),
            CALICO,
        );
        project.render();
        assert_eq!(
            read_manifest(&project, "cni-2")[0]["spec"]["calicoNetwork"],
            json!({
                "bgp": bgp,
                "mtu": 1400,
                "nodeAddressAutodetectionV4": {"kubernetes": "NodeInternalIP"},
                "ipPools": [{"name": "default-ipv4-ippool", "cidr": "10.8.0.0/16", "encapsulation": in_pool,
                             "natOutgoing": "Enabled"}],
            })
        );
    }
}

#[test]
fn an_addon_cannot_override_the_cni_plugins_settings() {
    let installation = |spec: &str| {
        format!("{{apiVersion: operator.tigera.io/v1, kind: Installation, metadata: {{name: default}}, spec: {spec}}}")
    };
    let with_addon = |plugin: &str, manifest: &str, addon: &str| {
        let project = project_with_cni(&format!("name: {plugin}"), manifest);
        project.write("cluster.yaml", project.read("cluster.yaml") + "addons: a.yaml");
        project.write("a.yaml", addon);
        project
    };
    let message = "kube-flannel-cfg, which is also in network.cni.manifest";
    with_addon("flannel", FLANNEL, FLANNEL).assert_refused("render cluster.yaml", BAD_INPUT, message);
    let own_pools = installation("{calicoNetwork: {ipPools: []}}");
    with_addon("calico", CALICO, &own_pools).assert_refused("render cluster.yaml", BAD_INPUT, "calicoNetwork.ipPools");
    with_addon("calico", CALICO, &installation("{registry: a.example/}")).render();
}

#[test]
fn cilium_gets_its_values_and_the_command() {
    let cluster_file = edited_cluster("podSubnet:", "cni: {name: cilium, encapsulation: native}\n  podSubnet:");
    let project = Project::new(format!("{cluster_file}kubeadm: {{skipPhases: addon/kube-proxy}}"));
    let notes = project.render_notes();
    assert!(
        notes.contains("helm upgrade --install cilium") && notes.contains("out/cilium-values.yaml"),
        "{notes}"
    );
    assert_eq!(
        serde_yaml::from_str::<Json>(&project.read("out/cilium-values.yaml")).unwrap(),
        json!({
            "ipam": {"mode": "kubernetes"}, "ipv4": {"enabled": true}, "ipv6": {"enabled": false},
            "routingMode": "native", "autoDirectNodeRoutes": true, "ipv4NativeRoutingCIDR": "10.244.0.0/16",
            "kubeProxyReplacement": true, "k8sServiceHost": "api.demo.example", "k8sServicePort": 6443,
        })
    );
    assert!(!Project::rendered(CLUSTER).path("out/cilium-values.yaml").exists());
}

#[test]
fn an_addon_is_read_as_it_is_saved_and_its_errors_have_a_line() {
    let project = Project::new(format!("{CLUSTER}addons: [a.yaml, b.yaml]"));
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  text: |\n    one\n    two\n";
    project.write("a.yaml", manifest);
    for (content, message) in [
        (manifest, "b.yaml has the ConfigMap a, which is also in a.yaml"),
        ("# nothing\n", "b.yaml has no Kubernetes object"),
        ("---\nresources: [a.yaml]", "b.yaml:2: this is not a Kubernetes object"),
        ("kind: A\nname: a: b", "b.yaml:2: this is not valid YAML"),
    ] {
        project.write("b.yaml", content);
        project.assert_refused("render cluster.yaml", BAD_INPUT, message);
    }

    project.write("b.yaml", CALICO);
    project.render();
    let from_windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    let in_utf16 = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [in_utf16, from_windows.into_bytes()] {
        project.write("a.yaml", bytes);
        assert_eq!(project.render()["changed"], false);
    }
}

#[test]
fn a_diff_hides_a_manifest_that_has_a_secret() {
    let project = Project::rendered(CLUSTER);
    project.write("cluster.yaml", format!("{CLUSTER}addons: a.yaml"));
    project.write(
        "a.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: hunter2}}",
    );
    let (diff, _) = project.run("render cluster.yaml --diff", CHANGES_FOUND);
    assert!(diff.contains("addon-1.yaml") && !diff.contains("hunter2"), "{diff}");

    project.render_with("--no-secrets --output-dir review");
    let review = project.read_tree("review");
    assert!(review.values().all(|(_, content)| !content.contains("hunter2")));
}
