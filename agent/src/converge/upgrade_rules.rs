//! Decides whether the versions allow an upgrade. Each function returns a reason to refuse, and does no I/O.

use joinwright_model::join;
use joinwright_model::versions::{FIRST_ETCD_SAFE_BEFORE_3_6, KubeadmRelease, MAX_KUBELET_LAG, Version};

use crate::kube::api::nodes::NodeRow;

const MAX_LISTED_NODES: usize = 5;

/// kubeadm has to run on each node for each minor version, because each release has its own migrations.
pub fn check_own_kubelet(running: Version, target: Version) -> Option<String> {
    (running.minor + 1 < target.minor).then(|| {
        format!(
            "this kubelet is at {running}, and a node cannot skip a minor version on its way to {target}. Upgrade it \
             to 1.{} with kubeadm, or remove the node and join it again",
            target.minor - 1
        )
    })
}

/// Refuses to leave a kubelet too far behind. A Node that is not Ready only has to stay within Kubernetes' own limit.
pub fn check_skew(nodes: &[NodeRow], target: Version) -> Option<String> {
    let is_too_old = |node: &&NodeRow| {
        let allowed_lag = if node.is_ready { 1 } else { MAX_KUBELET_LAG };
        node.kubelet_version.minor + allowed_lag < target.minor
    };
    let too_old = nodes.iter().filter(is_too_old).take(MAX_LISTED_NODES);
    let names = join(
        too_old.map(|node| format!("{} ({})", node.name, node.kubelet_version)),
        ", ",
    );
    (!names.is_empty()).then(|| {
        format!(
            "these kubelets are too far behind {target}: {names}. Finish the last upgrade first, or remove those nodes"
        )
    })
}

pub fn check_kubelet_flags<'a>(names: impl Iterator<Item = &'a String>, target: Version) -> Option<String> {
    let removed = names.filter(|name| KubeadmRelease::removed_kubelet_flags(target).any(|flag| flag == *name));
    let flags = join(removed.map(|name| format!("--{name}")), ", ");
    (!flags.is_empty()).then(|| format!("the kubelet {target} has no {flags}. Remove that from `kubeletExtraArgs`"))
}

/// For an etcd that kubeadm does not upgrade itself.
pub fn check_etcd_is_new_enough(members: &[Version], target: Version) -> Option<String> {
    let minimum = KubeadmRelease::for_version(target).min_etcd_version;
    let oldest = members.iter().min().filter(|oldest| **oldest < minimum)?;
    Some(format!(
        "kubeadm {target} needs etcd {minimum} or later, and a member runs {oldest}. Upgrade etcd first: under \
         systemd, by raising `etcd.version`"
    ))
}

/// Checks that the members may go to etcd 3.`target_minor`.
pub fn check_etcd_path(members: &[Version], target_minor: u32) -> Option<String> {
    let oldest = *members.iter().min()?;
    if oldest.minor > target_minor {
        return Some(format!("etcd cannot go back from {oldest} to 3.{target_minor}"));
    }
    let first_step = if oldest.minor + 1 < target_minor {
        format!("3.{}", oldest.minor + 1)
    } else if target_minor == 6 && oldest < FIRST_ETCD_SAFE_BEFORE_3_6 {
        format!("{FIRST_ETCD_SAFE_BEFORE_3_6} or a later 3.5, or members that were removed can come back")
    } else {
        return None;
    };
    Some(format!(
        "etcd cannot go from {oldest} to 3.{target_minor}. First bring every member to {first_step}. Set that in \
         `etcd.version` or, for a stacked etcd, in `kubeadm.clusterConfiguration.etcd.local.imageTag`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn etcd_goes_one_minor_version_at_a_time_and_to_3_6_only_from_a_safe_release() {
        let path =
            |members: &[&str], minor| check_etcd_path(&members.iter().copied().map(version).collect::<Vec<_>>(), minor);
        assert_eq!(path(&["3.4.23", "3.5.30"], 5), None);
        assert_eq!(path(&["3.5.26", "3.6.5"], 6), None);
        assert!(path(&["3.6.5"], 5).unwrap().contains("cannot go back"));
        assert!(path(&["3.4.23", "3.5.30"], 6).unwrap().contains("every member to 3.5."));
        assert!(
            path(&["3.5.30", "3.5.21"], 6)
                .unwrap()
                .contains("from 3.5.21 to 3.6. First bring every member to 3.5.26")
        );
    }

    #[test]
    fn a_live_kubelet_must_have_had_the_last_upgrade_and_a_dead_one_must_stay_supported() {
        let skew = |kubelet: &str, is_ready| {
            let node = NodeRow {
                name: "w1".into(),
                is_ready,
                kubelet_version: version(kubelet),
            };
            check_skew(&[node], version("1.34.3"))
        };
        assert_eq!(skew("1.33.0", true), None);
        assert!(skew("1.32.9", true).unwrap().contains("w1 (1.32.9)"));
        assert_eq!(skew("1.31.0", false), None);
        assert!(skew("1.30.9", false).is_some());
        assert!(check_own_kubelet(version("1.32.9"), version("1.34.3")).is_some());
    }

    #[test]
    fn a_kubelet_flag_is_refused_from_the_release_that_removed_it() {
        let flags = ["v".to_owned(), "cloud-config".to_owned()];
        assert_eq!(check_kubelet_flags(flags.iter(), version("1.33.4")), None);
        assert!(
            check_kubelet_flags(flags.iter(), version("1.34.0"))
                .unwrap()
                .contains("has no --cloud-config.")
        );
    }
}
