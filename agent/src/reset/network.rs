//! Plans the deletion of the files, interfaces and nftables tables that the CNI plugin and kube-proxy leave on a host.
//!
//! `kubeadm reset` deletes none of them.

use std::path::Path;

use anyhow::Result;
use joinwright_model::join;

use super::plan::RemovalPlan;
use crate::firewall::system::netfilter;
use crate::host::network::cni_files::{CNI_CONFIG_DIR, FLANNEL_SUBNET_FILE};
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::Links;
use crate::host::{exec, files};

/// A CNI config that contains one of these strings belongs to Kubernetes. Other configs in the same folder may be
/// Podman's.
const KUBERNETES_CNI_MARKERS: [&str; 4] = ["flannel", "calico", "cilium", "\"cni0\""];

/// Adds the deletions to `plan`.
pub fn plan_cleanup(plan: &mut RemovalPlan) -> Result<()> {
    for path in list_cni_files()? {
        plan.add_file_deletion(&path)?;
    }

    let interfaces = list_cni_interfaces()?;
    if !interfaces.is_empty() {
        let description = format!("delete the interfaces {}", join(&interfaces, ", "));
        plan.add(description, move || delete_interfaces(&interfaces));
    }

    for table in netfilter::list_tables().unwrap_or_default() {
        if table.name == "kube-proxy" {
            let description = format!("delete the nftables table {} kube-proxy", table.family);
            plan.add(description, move || {
                exec::run("nft", &["delete", "table", table.family, "kube-proxy"])
            });
        }
    }
    Ok(())
}

/// Lists the CNI plugins' state files and configs. The state files are listed even if they do not exist.
fn list_cni_files() -> Result<Vec<String>> {
    let mut paths = vec![FLANNEL_SUBNET_FILE.to_owned(), "/var/lib/calico/nodename".to_owned()];
    for name in files::list_names(CNI_CONFIG_DIR)? {
        let path = format!("{CNI_CONFIG_DIR}/{name}");
        if !Path::new(&path).is_file() {
            continue;
        }
        let text = files::read_required(&path)?.text;
        if KUBERNETES_CNI_MARKERS.iter().any(|marker| text.contains(marker)) {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Lists the CNI plugins' interfaces. OVN's are left out, because the host itself may use them.
fn list_cni_interfaces() -> Result<Vec<String>> {
    let interfaces = Links::read()?.interfaces.into_iter();
    Ok(interfaces
        .filter(|name| is_cni_link(name) && !name.starts_with("ovn"))
        .collect())
}

/// Deletes those of the interfaces that still exist. Many disappear with their pod, or with the other end of a veth.
fn delete_interfaces(names: &[String]) -> Result<()> {
    for name in names {
        if list_cni_interfaces()?.contains(name) {
            exec::run("ip", &["link", "delete", name])?;
        }
    }
    Ok(())
}
