//! Laying one set of kubeadm's settings over another.

use serde_yaml::Value as Yaml;

/// Maps merge by key. The one list that both sides can set is of names, and keeps those of both.
pub fn merge(ours: &mut Yaml, users: &Yaml) {
    match (ours, users) {
        (Yaml::Mapping(ours), Yaml::Mapping(users)) => {
            for (key, value) in users {
                merge(ours.entry(key.clone()).or_insert(Yaml::Null), value);
            }
        }
        (Yaml::Sequence(ours), Yaml::Sequence(users)) => {
            ours.retain(|item| !users.contains(item));
            ours.extend(users.iter().cloned());
        }
        (ours, users) => *ours = users.clone(),
    }
}
