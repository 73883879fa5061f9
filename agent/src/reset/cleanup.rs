//! Clearing what a join has left on this host.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use joinwright_common::durable;
use joinwright_common::files::if_present;
use joinwright_model::bundle::Mode;
use joinwright_model::join;

use super::Departure;
use crate::etcd::snapshot::stamp;
use crate::firewall::system::netfilter;
use crate::host::network::cni::{CONFIGS, FLANNEL_SUBNET};
use crate::host::network::cni_links::is_cni_link;
use crate::host::network::links::Links;
use crate::host::{files, program};

/// Each pod gets its grace period.
const RESET: Duration = Duration::from_secs(600);

/// Never its phase for etcd, which deletes the data. With no kubeconfig, it does not wait for a cluster that may be gone.
pub fn reset_kubeadm(socket: Option<&str>) -> Result<()> {
    let socket = socket.map(|path| format!("--cri-socket=unix://{path}"));
    let fixed = [
        "reset",
        "--force",
        "--skip-phases=remove-etcd-member",
        "--kubeconfig=/nonexistent",
    ];
    let (arguments, mut last): (Vec<_>, _) = (fixed.into_iter().chain(socket.as_deref()).collect(), Vec::new());
    let ended = program::follow("kubeadm", &arguments, Instant::now() + RESET, |line| {
        last.push(line.to_owned())
    })?;
    ensure!(
        ended == Some(true),
        "`kubeadm reset` failed: {}",
        last[last.len().saturating_sub(4)..].join(" ")
    );
    Ok(())
}

pub fn etcd_entries(folder: &str) -> Result<Vec<String>> {
    Ok(files::names(folder)?
        .into_iter()
        .filter(|name| name != "lost+found")
        .collect())
}

/// Empties a stacked member's folder, as kubeadm needs it. Returns where the data is now.
pub fn set_aside(folder: &str) -> Result<Option<String>> {
    let paths: Vec<_> = etcd_entries(folder)?
        .iter()
        .map(|name| format!("{folder}/{name}"))
        .collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let to = format!("{folder}.aside-{}", stamp());
    durable::make_folder(Path::new(&to), Mode::PRIVATE_FOLDER)?;
    // The folder may be a disk of its own, from which a rename cannot leave.
    let arguments: Vec<_> = ["--target-directory", &to]
        .into_iter()
        .chain(paths.iter().map(String::as_str))
        .collect();
    program::order("mv", &arguments).map(|()| Some(to))
}

pub fn delete(departure: &mut Departure, paths: impl IntoIterator<Item = String>) -> Result<()> {
    for path in paths {
        if files::exists(&path)? {
            departure.will(format!("delete {path}"), move || {
                if_present(std::fs::remove_file(&path))
                    .map(drop)
                    .with_context(|| format!("cannot delete {path}"))
            });
        }
    }
    Ok(())
}

/// Podman's networks may lie in the same folder.
fn plugin_files() -> Result<Vec<String>> {
    let mut paths = vec![FLANNEL_SUBNET.to_owned(), "/var/lib/calico/nodename".to_owned()];
    for path in files::names(CONFIGS)?.iter().map(|name| format!("{CONFIGS}/{name}")) {
        let text = if Path::new(&path).is_file() {
            files::required(&path)?.text
        } else {
            String::new()
        };
        paths.extend(
            ["flannel", "calico", "cilium", "\"cni0\""]
                .iter()
                .any(|word| text.contains(word))
                .then_some(path),
        );
    }
    Ok(paths)
}

/// OVN's may be the host's own.
fn plugin_links() -> Result<Vec<String>> {
    Ok(Links::read()?
        .interfaces
        .into_iter()
        .filter(|name| is_cni_link(name) && !name.starts_with("ovn"))
        .collect())
}

/// What `kubeadm reset` leaves.
pub fn clear_network(departure: &mut Departure) -> Result<()> {
    delete(departure, plugin_files()?)?;
    let links = plugin_links()?;
    if !links.is_empty() {
        departure.will(format!("delete the interfaces {}", join(&links, ", ")), move || {
            // Many go with their pods, or with their other end.
            for name in links {
                if plugin_links()?.contains(&name) {
                    program::order("ip", &["link", "delete", &name])?;
                }
            }
            Ok(())
        });
    }
    for table in netfilter::tables()
        .unwrap_or_default()
        .into_iter()
        .filter(|table| table.name == "kube-proxy")
    {
        let words = format!("delete the nftables table {} kube-proxy", table.family);
        departure.will(words, move || {
            program::order("nft", &["delete", "table", table.family, "kube-proxy"])
        });
    }
    Ok(())
}
