//! Rules for the node list.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::net::IpAddr;

use joinwright_model::labels::{LabelKey, LabelValue, Taint};
use joinwright_model::names::{Role, Roles};
use joinwright_model::net::{PerFamily, unusable_because};
use joinwright_model::plan::{Network, Peer};

use super::{kubeadm, ssh};
use crate::config::{Member, Node, parsed};
use crate::limits::{MOST_NODES, MOST_SERVERS};
use crate::yaml::{At, Either, Field, List, Place, Problems};

/// One entry of `nodes`, with whatever could be read of it.
pub struct Host<'a> {
    pub typed: &'a At<parsed::Node>,
    pub addresses: Option<PerFamily<IpAddr>>,
    pub roles: Option<Roles>,
}

impl Host<'_> {
    pub fn has(&self, role: Role) -> bool {
        self.roles.as_ref().is_some_and(|roles| roles.has(role))
    }

    pub fn name(&self) -> &str {
        self.typed
            .name
            .get()
            .map_or(&self.typed.place.key, |name| name.as_str())
    }
}

#[derive(Default)]
pub struct Hosts<'a> {
    pub all: Vec<Host<'a>>,
    pub place: Place,
    /// False if some node's roles could not be read, so that counting roles would mislead.
    pub roles_known: bool,
    owners: HashMap<IpAddr, usize>,
}

/// Reports each value that an earlier one already took.
pub fn refuse_repeats<'a, T: Hash + Eq>(
    values: impl IntoIterator<Item = (T, &'a Place)>,
    what: &str,
    advice: &str,
    problems: &mut Problems,
) {
    let mut seen = HashMap::new();
    for (value, place) in values {
        let first: &Place = seen.entry(value).or_insert(place);
        if first != place {
            problems.error(
                place,
                format!("the same {what} as {} on line {}", first.key, first.line),
                advice,
            );
        }
    }
}

impl<'a> Hosts<'a> {
    pub fn check(nodes: &'a Field<List<parsed::Node>>, problems: &mut Problems) -> Self {
        let Some(list) = nodes.at() else { return Self::default() };
        if list.items.len() > MOST_NODES {
            let message = format!("{} nodes pass the limit of {MOST_NODES}", list.items.len());
            problems.error(&list.place, message, "Split them into several clusters.");
            return Self::default();
        }
        let all: Vec<_> = list.items.iter().map(|typed| read_host(typed, problems)).collect();
        let names = list
            .items
            .iter()
            .filter_map(|node| node.name.at())
            .map(|name| (&name.value, &name.place));
        refuse_repeats(
            names,
            "name",
            "Give each node its own name. Capitals make no difference.",
            problems,
        );
        let addresses = list.items.iter().flat_map(|node| node.address.items());
        refuse_repeats(
            addresses.map(|at| (at.value, &at.place)),
            "address",
            "Give each node its own address.",
            problems,
        );

        let owners = list
            .items
            .iter()
            .zip(0..)
            .flat_map(|(node, index)| node.address.items().iter().map(move |at| (at.value, index)));
        let roles_known = list.whole && all.iter().all(|host| host.roles.is_some());
        let hosts = Self {
            all,
            place: list.place.clone(),
            roles_known,
            owners: owners.collect(),
        };
        if roles_known && hosts.count(Role::ControlPlane) == 0 {
            problems.error(
                &hosts.place,
                "there is no control plane",
                "Give a node the role `control-plane`.",
            );
        }
        for role in [Role::ControlPlane, Role::Etcd]
            .into_iter()
            .filter(|role| hosts.count(*role) > MOST_SERVERS)
        {
            let message = format!(
                "{} nodes with the role {role} pass the limit of {MOST_SERVERS}",
                hosts.count(role)
            );
            problems.error(
                &hosts.place,
                message,
                "Three or five are usual; make the others workers.",
            );
        }
        hosts
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Host<'a>> {
        self.all.iter().filter(move |host| host.has(role))
    }

    pub fn count(&self, role: Role) -> usize {
        self.with_role(role).count()
    }

    pub fn owner_of(&self, address: IpAddr) -> Option<&Host<'a>> {
        self.owners.get(&address).map(|index| &self.all[*index])
    }

    /// The node whose address stands in `text`, alone or in a list of URLs.
    pub fn mentioned_in(&self, text: &str) -> Option<&Host<'a>> {
        let words = text.split(|c: char| !c.is_ascii_hexdigit() && !matches!(c, '.' | ':'));
        let mut addresses = words.filter_map(|word| word.parse().ok().or_else(|| word.split(':').next()?.parse().ok()));
        addresses.find_map(|address| self.owner_of(address))
    }

    pub fn finish(
        &self,
        network: Option<&Network>,
        shared_ssh: Option<&ssh::Typed>,
        member: impl Fn(&Host<'_>) -> Option<Member>,
        problems: &mut Problems,
    ) -> Option<Vec<Node>> {
        let mut finish = |host: &Host<'_>| {
            let typed = host.typed;
            let (labels, taints) = (labels(typed, problems), taints(host, problems));
            let kubelet_patch = kubeadm::kubelet_patch(&typed.kubelet_configuration, problems);
            let primary = *network?.service_subnets.families().first()?;
            let addresses = host.addresses.clone()?.with_primary(primary);
            let peer = Peer {
                name: typed.name.get()?.clone(),
                addresses,
                roles: host.roles.clone()?,
            };
            Some(Node {
                peer,
                labels,
                taints,
                kubelet_patch,
                member: member(host),
                ssh: ssh::merge(typed.ssh.get(), shared_ssh),
            })
        };
        let nodes: Vec<_> = self.all.iter().map(&mut finish).collect();
        let mut nodes: Vec<_> = nodes.into_iter().collect::<Option<_>>()?;
        nodes.sort_by(|a: &Node, b| a.peer.name.cmp(&b.peer.name));
        Some(nodes)
    }
}

fn read_host<'a>(typed: &'a At<parsed::Node>, problems: &mut Problems) -> Host<'a> {
    for address in typed.address.items() {
        if let Some(kind) = unusable_because(address.value) {
            problems.error(
                &address.place,
                format!("this is {kind}"),
                "Use the address at which the other nodes reach it.",
            );
        }
    }
    let addresses = typed.address.at().filter(|list| list.whole);
    let addresses = addresses.and_then(|list| problems.accept(&list.place, list.values().try_into()));
    let roles = typed.roles.at().filter(|list| list.whole).and_then(|list| {
        if list.items.is_empty() {
            problems.error(
                &list.place,
                "the node has no role",
                "Give it one or more of control-plane, etcd and worker.",
            );
            return None;
        }
        Some(list.values().into_iter().collect::<Roles>())
    });
    if roles.as_ref().is_some_and(|roles| !roles.runs_kubelet()) {
        for place in [
            typed.labels.place(),
            typed.taints.place(),
            typed.kubelet_configuration.place(),
        ]
        .into_iter()
        .flatten()
        {
            problems.error(
                place,
                "a host that only runs etcd is no Kubernetes node",
                "Remove this, or add the role `worker`.",
            );
        }
    }
    Host {
        typed,
        addresses,
        roles,
    }
}

fn labels(node: &parsed::Node, problems: &mut Problems) -> BTreeMap<LabelKey, LabelValue> {
    let mut labels = BTreeMap::new();
    for (key, label) in node.labels.entries() {
        let Some(key) = problems.accept(&label.place, key.parse::<LabelKey>()) else {
            continue;
        };
        if key.as_str() == "kubernetes.io/hostname" {
            problems.error(&label.place, "this label comes from the node's name", "Remove it.");
        }
        labels.insert(key, label.value.0.clone());
    }
    labels
}

/// A control plane keeps kubeadm's taint beside the user's, unless it is a worker too.
fn taints(host: &Host<'_>, problems: &mut Problems) -> Vec<Taint> {
    let read = |item: &Either<Taint, parsed::Taint>| match item {
        Either::Short(taint) => Some(taint.clone()),
        Either::Long(long) => {
            let value = long.value.get().cloned().unwrap_or_default();
            Some(Taint {
                key: long.key.get()?.clone(),
                value,
                effect: *long.effect.get()?,
            })
        }
    };
    let given: Vec<_> = host
        .typed
        .taints
        .items()
        .iter()
        .filter_map(|item| Some((read(item)?, &item.place)))
        .collect();
    let slot = |taint: &Taint| (taint.key.clone(), taint.effect);
    refuse_repeats(
        given.iter().map(|(taint, place)| (slot(taint), *place)),
        "key and effect",
        "Keep one.",
        problems,
    );

    let mut taints: Vec<_> = given.into_iter().map(|(taint, _)| taint).collect();
    if host.has(Role::ControlPlane) && !host.has(Role::Worker) {
        if let Some(list) = host
            .typed
            .taints
            .at()
            .filter(|list| list.whole && list.items.is_empty())
        {
            let advice = "To run workloads on it, add the role `worker`.";
            problems.warn(
                &list.place,
                "an empty list does not remove the control plane's taint",
                advice,
            );
        }
        if !taints.iter().any(|taint| slot(taint) == slot(&Taint::control_plane())) {
            taints.push(Taint::control_plane());
        }
    }
    taints.sort();
    taints
}
