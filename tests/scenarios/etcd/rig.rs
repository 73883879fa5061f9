//! Members e1, e2 and so on at .1, .2 and so on; and cp1, which is only their client.

pub use joinwright_tests::at_once;
use joinwright_tests::{Host, Lab, cluster_file};
use serde_json::Value as Json;

pub const ALL: [u8; 5] = [1, 2, 3, 4, 5];
pub const DATA: &str = "/var/lib/etcd-data";

pub fn file(members: u8) -> String {
    let names: Vec<_> = (1..=members).map(|number| format!("e{number}")).collect();
    let members = names
        .iter()
        .zip(1..)
        .map(|(name, number)| (name.as_str(), number, "roles: etcd"));
    cluster_file(&members.chain([("cp1", 11, "roles: control-plane")]).collect::<Vec<_>>())
}

/// Installed and applied. `release` is a folder of /lab/programs/etcd.
pub fn member<'a>(lab: &'a Lab, number: u8, release: &str) -> Host<'a> {
    let host = lab.boot(&format!("e{number}"), number);
    host.sh("systemctl disable --now kubelet containerd");
    host.sh(&format!("ln -sf /lab/programs/etcd/{release}/* /usr/bin/"));
    host.apply();
    host
}

pub fn start(hosts: &[&Host<'_>]) {
    hosts
        .iter()
        .for_each(|host| drop(host.sh("systemctl enable --now --no-block etcd")));
    hosts
        .iter()
        .for_each(|host| drop(host.wait_until("systemctl is-active etcd")));
}

pub fn founded<'a, const N: usize>(lab: &'a Lab, release: &str) -> [Host<'a>; N] {
    let hosts: [_; N] = std::array::from_fn(|index| member(lab, index as u8 + 1, release));
    start(&hosts.each_ref());
    hosts
}

pub fn client(lab: &Lab) -> Host<'_> {
    let host = lab.boot("cp1", 11);
    host.apply();
    host
}

/// etcdctl against this host's own member.
pub fn ctl(host: &Host<'_>, arguments: &str) -> String {
    Host::etcdctl(&[host.number], arguments)
}

/// Each member's name and id, by name, as etcdctl has them after a linearizable read.
pub fn members(host: &Host<'_>) -> Vec<(String, String)> {
    let list = host.wait_until(&format!(
        "{} >/dev/null; {}",
        ctl(host, "get none"),
        ctl(host, "member list")
    ));
    let entry = |line: &str| {
        let fields: Vec<_> = line.split(", ").collect();
        (fields[2].to_owned(), fields[0].trim_start_matches('0').to_owned())
    };
    let mut members: Vec<_> = list.lines().map(entry).collect();
    members.sort();
    members
}

pub fn names(host: &Host<'_>) -> String {
    joinwright_model::join(members(host).iter().map(|(name, _)| name), " ")
}

pub fn id_of(asked: &Host<'_>, member: &Host<'_>) -> String {
    members(asked)
        .into_iter()
        .find(|(name, _)| *name == member.name)
        .unwrap()
        .1
}

pub fn status(host: &Host<'_>) -> Json {
    host.agent("etcd status -o json").json()
}

/// `to` leads afterwards.
pub fn move_lead(to: &Host<'_>, among: &[u8]) {
    to.wait_until(&Host::etcdctl(among, &format!("move-leader {}", id_of(to, to))));
}

/// `from` hears nothing of `to`, until `mend`.
pub fn cut(from: &Host<'_>, to: &Host<'_>) {
    from.sh(&format!(
        "nft 'table inet cut {{ chain input {{ type filter hook input priority -5; ip saddr {} drop; }}; }}'",
        to.address()
    ));
}

pub fn mend(host: &Host<'_>) {
    host.sh("nft destroy table inet cut");
}
