//! Ansible's inventories, and what Kubespray's groups and variables say of a cluster.

mod groups;
mod ini;
mod ranges;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use joinwright_model::report::Status::Fail;
use joinwright_model::text_file::{Located, Place};
use joinwright_model::versions::Version;

use super::findings::{Findings, PLACEHOLDER};
use super::kubernetes::kubeadm::{endpoint, subnets};
use super::state::candidates::is_placeholder;
use super::state::hosts::{CONTROL_PLANE, ETCD, WORKER};
use super::{Knowledge, Source, yaml_item};
use groups::{Inventory, Variables};

pub const FOLDERS: [&str; 2] = ["group_vars", "host_vars"];
const WHOLE_CLUSTER: &str = "k8s_cluster";
/// Each with its older name, and its key under a node.
const SSH: [(&str, &str, &str); 3] = [
    ("ansible_user", "ansible_ssh_user", "ssh.user"),
    ("ansible_port", "ansible_ssh_port", "ssh.port"),
    (
        "ansible_private_key_file",
        "ansible_ssh_private_key_file",
        "ssh.keyFile",
    ),
];

/// `kube-controlplane`, `k8s_masters` and `control_plane_nodes` name one role.
fn role_of(group: &str) -> Option<&'static str> {
    let name = group.to_lowercase().replace(['-', '_'], "");
    let name = ["kubernetes", "kube", "k8s"]
        .iter()
        .find_map(|start| name.strip_prefix(start))
        .unwrap_or(&name);
    let name = name.strip_suffix('s').unwrap_or(name);
    let endings = ["node", "host", "server", "member"];
    match endings
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .unwrap_or(name)
    {
        "controlplane" | "master" => Some(CONTROL_PLANE),
        "worker" | "minion" => Some(WORKER),
        "etcd" | "etcdcluster" => Some(ETCD),
        _ => (name == "node").then_some(WORKER),
    }
}

pub fn is_known_group(name: &str) -> bool {
    role_of(name).is_some()
}

/// Of a file in group_vars or host_vars: whether it is a host's, and that one's or the group's name.
pub fn owner_of(path: &str) -> Option<(bool, &str)> {
    let mut parts = path.split('/');
    let is_hosts = parts.find(|part| FOLDERS.contains(part))? == FOLDERS[1];
    let name = parts.next()?;
    Some((
        is_hosts,
        [".yml", ".yaml", ".json"]
            .iter()
            .find_map(|ending| name.strip_suffix(ending))
            .unwrap_or(name),
    ))
}

/// What is left in `variables` afterwards was not carried over.
fn read_cluster(variables: &mut Variables, known: &mut Knowledge) {
    let mut take = |name: &str| variables.remove(name).filter(|it| !it.text.is_empty());
    let claims = &mut known.cluster;
    if let Some(Located { text, place }) = take("kube_version") {
        claims.say(
            "kubernetes.version",
            Version::find_in(&text).map_or(text, |it| it.to_string()),
            &place,
        );
    }
    for (name, key) in [
        ("kube_pods_subnet", "network.podSubnet"),
        ("kube_service_addresses", "network.serviceSubnet"),
    ] {
        take(name).inspect(|it| subnets(claims, key, &it.text, &it.place));
    }
    let plain = [
        ("kube_network_plugin", "network.cni.name"),
        ("kube_image_repo", "kubernetes.imageRepository"),
        ("kube_proxy_mode", "kubeadm.kubeProxyConfiguration.mode"),
    ];
    for (name, key) in plain {
        take(name).inspect(|it| claims.say(key, it.text.as_str(), &it.place));
    }
    take("cluster_name").inspect(|it| claims.hint("name", it.text.as_str(), &it.place));
    let port = take("loadbalancer_apiserver.port").map_or(String::new(), |it| format!(":{}", it.text));
    if let Some(host) = take("apiserver_loadbalancer_domain_name").or(take("loadbalancer_apiserver.address")) {
        claims.hint("kubernetes.endpoint", endpoint(&(host.text + &port)), &host.place);
    }
    if let Some(kind) = take("etcd_deployment_type").filter(|it| it.text == "kubeadm") {
        claims.say("etcd.mode", "stacked", &kind.place);
    }
}

/// Two hosts of one inventory are never the same, so `taken` has those that it has had.
fn read_host(
    name: &str,
    place: &Place,
    roles: &[&str],
    variables: &mut Variables,
    taken: &mut BTreeSet<usize>,
    known: &mut Knowledge,
) {
    let mut take = |names: &[&str]| {
        let (name, value) = names
            .iter()
            .filter_map(|name| Some((name, variables.remove(*name)?)))
            .collect::<Vec<_>>()
            .pop()?;
        if is_placeholder(&value.text) {
            known
                .findings
                .add(PLACEHOLDER, Fail, &value.place, format!("{name} is a placeholder"));
            return None;
        }
        Some(value).filter(|it| !it.text.is_empty())
    };
    let (reached_at, ip, ip6) = (
        take(&["ansible_host", "ansible_ssh_host"]),
        take(&["ip"]),
        take(&["ip6"]),
    );
    let ssh = SSH.map(|(new, old, key)| (key, take(&[new, old])));
    let member = [
        ("etcd.name", take(&["etcd_member_name"])),
        ("etcd.dataDir", take(&["etcd_data_dir"])),
    ];

    let addresses: Vec<_> = ip.iter().chain(&ip6).map(|it| it.text.as_str()).collect();
    // Kubespray's address for the other nodes adds nothing if it is the host's own.
    for (name, own) in [
        ("access_ip", ip.as_ref().or(reached_at.as_ref())),
        ("access_ip6", ip6.as_ref()),
    ] {
        if variables
            .get(name)
            .zip(own)
            .is_some_and(|(access, own)| access.text == own.text)
        {
            variables.remove(name);
        }
    }
    // Several hosts may lie behind one address for SSH, each at its own port.
    let is_forwarded = ssh[1].1.is_some() && !addresses.is_empty();
    let by_ssh = reached_at
        .iter()
        .map(|it| it.text.as_str())
        .filter(|it| !is_forwarded && !["localhost", "127.0.0.1"].contains(it));
    let words: Vec<_> = [name]
        .into_iter()
        .chain(addresses.iter().copied())
        .chain(by_ssh)
        .collect();
    let is_free = |index: &usize| !taken.contains(index);
    let index = words
        .iter()
        .filter_map(|word| known.hosts.find(word))
        .find(is_free)
        .unwrap_or_else(|| known.hosts.add(place));
    taken.insert(index);
    let host = &mut known.hosts.all[index];
    if host.claims.first("address").is_none() && reached_at.is_some() {
        host.guesses
            .push(("address", "as Ansible reaches it; the other nodes may use another"));
    }
    words.iter().for_each(|word| known.hosts.call(index, word, place));
    ip.as_ref()
        .or(ip6.as_ref())
        .inspect(|first| known.hosts.place_at(index, &addresses, &first.place));
    known
        .hosts
        .say(index, CONTROL_PLANE, roles.contains(&CONTROL_PLANE), place);
    known.hosts.hint(index, WORKER, roles.contains(&WORKER), place);
    let is_member = roles.contains(&ETCD);
    if is_member {
        known.hosts.hint(index, ETCD, true, place);
    }
    for (key, value) in ssh
        .into_iter()
        .chain([("ssh.host", reached_at)])
        .chain(member.into_iter().filter(|_| is_member))
    {
        value.inspect(|it| known.hosts.say(index, key, it.text.as_str(), &it.place));
    }
}

/// Each inventory comes with whether it is INI. Like Ansible, it makes one of those in a folder.
fn read_folder(folder: &str, inventories: &[(&Source, bool)], variable_files: &[&Source], known: &mut Knowledge) {
    let mut inventory = Inventory::default();
    for (source, is_ini) in inventories {
        let read = if *is_ini { ini::read } else { yaml::read };
        read(&source.file, &mut inventory, &mut known.findings);
    }
    // Kubespray makes this group as it runs. Without variables it would only change which of the others' win.
    let has_file = variable_files
        .iter()
        .any(|it| owner_of(&it.file.path) == Some((false, WHOLE_CLUSTER)));
    if has_file || !inventory.group(WHOLE_CLUSTER).variables.is_empty() {
        for child in ["kube_control_plane", "kube_node", "kube-master", "kube-node"] {
            inventory.nest(child, WHOLE_CLUSTER, &Place::whole(folder), &mut Findings::default());
        }
    }
    let mut from_files: BTreeMap<_, Variables> = BTreeMap::new();
    for source in variable_files {
        let Some(owner) = owner_of(&source.file.path).filter(|(is_hosts, name)| inventory.has(*is_hosts, name)) else {
            known.findings.left_out(
                &source.file.place(0),
                "all of it, since no inventory beside it has that group or host",
            );
            continue;
        };
        if source.file.text.starts_with("$ANSIBLE_VAULT") {
            known.findings.left_out(&source.file.place(0), "all of this vault");
            continue;
        }
        for document in yaml_item::parse(&source.file, &mut known.findings) {
            from_files.entry(owner).or_default().extend(yaml::variables(&document));
        }
    }
    let mut taken = BTreeSet::new();
    for host in inventory.hosts(&from_files) {
        let (roles, mut variables): (Vec<_>, _) =
            (host.groups.into_iter().filter_map(role_of).collect(), host.variables);
        if roles.is_empty() {
            known.findings.left_out(
                host.place,
                format!("the host {}, which is in no group that names a role", host.name),
            );
            continue;
        }
        read_host(host.name, host.place, &roles, &mut variables, &mut taken, known);
        read_cluster(&mut variables, known);
        variables
            .iter()
            .for_each(|(name, value)| known.findings.left_out(&value.place, name));
    }
}

pub fn read<'a>(
    inventories: impl Iterator<Item = (&'a Source, bool)>,
    variable_files: impl Iterator<Item = &'a Source>,
    known: &mut Knowledge,
) {
    let mut by_folder: BTreeMap<&str, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for (source, is_ini) in inventories {
        let folder = source.file.path.strip_suffix(source.file.name()).unwrap_or_default();
        by_folder.entry(folder).or_default().0.push((source, is_ini));
    }
    for source in variable_files {
        let folder = FOLDERS
            .iter()
            .filter_map(|name| Some(source.file.path.split_once(name)?.0))
            .min()
            .unwrap_or_default();
        by_folder.entry(folder).or_default().1.push(source);
    }
    by_folder
        .iter()
        .for_each(|(folder, (inventories, files))| read_folder(folder, inventories, files, known));
}
