//! Undoing this host's join.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use joinwright_common::durable;
use joinwright_model::bundle::Mode;
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::{BOOT_SCRIPT, BOOT_SCRIPT_DONE, ETCD_JOIN_CONF, ETCD_JOIN_DROP_IN, KUBERNETES_PKI};

use super::{Departure, cleanup};
use crate::etcd::local;
use crate::etcd::local::Local;
use crate::etcd::membership::unit::set_aside;
use crate::etcd::parse_urls;
use crate::etcd::roster::MemberStatus;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::systemd::AGENT_UNIT;
use crate::host::{files, program, systemd};
use crate::kube::kubeadm::{KUBELET_CONFIG, Kubeconfig, is_running};
use crate::peer::claim::LeaseObserver;
use crate::peer::protocol::LEAVE;
use crate::retry::Retry;
use crate::retry::RetryError;

const PATIENCE: Duration = Duration::from_secs(45);
const LOCAL: &str =
    "To clear this host alone, pass --local, and then run `joinwright-agent node remove` on a control plane";

/// A member under systemd that we have no plan for is not ours.
fn runs_our_member(expected: &Expected) -> bool {
    expected.etcd.data_dir.is_some() && (expected.etcd.mode == EtcdMode::Stacked || expected.has_bundle())
}

/// Returns whether the cluster ends with this host.
fn leave_etcd(facts: &Facts, departure: &mut Departure) -> Result<bool> {
    let cannot = || format!("nothing was changed, because this host's member cannot leave etcd. {LOCAL}");
    let stored = facts
        .etcd_data()
        .map_err(anyhow::Error::from)
        .with_context(cannot)?
        .stored;
    let cluster = facts.expected.etcd_cluster();
    let looked = cluster
        .and_then(|cluster| Ok((cluster.look()?, cluster)))
        .and_then(|(roster, cluster)| {
            ensure!(roster.has_quorum(), "etcd has no quorum");
            Ok((roster, cluster))
        });
    let (roster, cluster) = match looked {
        Err(_) if stored.is_none() => return Ok(false),
        looked => looked.with_context(cannot)?,
    };
    // A clone has the original's data, and not its address.
    let is_own = |seat: &&MemberStatus| {
        let holds_it = stored.is_some_and(|it| (it.member, Some(it.cluster)) == (seat.member.id, roster.cluster));
        (holds_it || seat.member.is_learner) && parse_urls(&seat.member.peer_urls).iter().any(|url| facts.is_here(url))
    };
    let Some(seat) = roster.seats.iter().find(is_own) else {
        return Ok(false);
    };
    if !seat.member.is_learner && roster.voters().count() == 1 {
        departure
            .notes
            .push("This host has etcd's last member, so the cluster ends with it.".to_owned());
        return Ok(true);
    }
    departure.remove_member(cluster, &roster, seat).map(|()| false)
}

/// The kubelet stops first. If the lease is renewed even so, the Node is a namesake's.
fn delete_node(facts: &Facts) -> Result<Option<String>> {
    program::order("systemctl", &["stop", "kubelet.service"])?;
    let (name, id) = (&facts.expected.name, facts.machine()?.id.clone().unwrap_or_default());
    let mut claimant = LeaseObserver::default();
    let deleted = Retry::within(PATIENCE).every(Duration::from_secs(1)).quietly().run(|| {
        let claims = facts.expected.control_planes()?.ask(LEAVE, &id)?;
        claimant.settle::<bool>(name, claims)
    });
    Ok(match deleted {
        Ok(_) => None,
        Err(RetryError::Fatal(error)) => Some(format!("The Node {name} stays, because {error:#}.")),
        Err(RetryError::Transient(reason)) => Some(format!(
            "The Node {name} stays, for `joinwright-agent node remove`, because {reason}"
        )),
    })
}

fn leave_cluster(facts: &Facts, departure: &mut Departure) -> Result<()> {
    let (expected, name) = (&facts.expected, &facts.expected.name);
    let joined_as = Kubeconfig::of_kubelet()?.and_then(|kubeconfig| kubeconfig.node_name());
    if let Err(unread) = facts.may_talk() {
        departure.notes.push(format!(
            "The cluster is left alone: the bundle is {name}'s, and {}.",
            unread.reason
        ));
        return Ok(());
    }
    if runs_our_member(expected) && leave_etcd(facts, departure)? {
        return Ok(());
    }
    match joined_as {
        Some(joined_as) if expected.has_bundle() && expected.has_joined() && joined_as == *name => {
            let facts = facts.clone();
            departure.may(format!("delete the Node {name}, unless it is another machine's"), move || delete_node(&facts));
        }
        Some(name) => departure.notes.push(format!(
            "The Node {name} stays. Unless it is another machine's, run `joinwright-agent node remove {name}` on a control plane."
        )),
        None => {}
    }
    Ok(())
}

fn disable(departure: &mut Departure, name: &'static str) -> Result<()> {
    if systemd::units(&[name])?
        .iter()
        .any(|unit| unit.is_in_use() || unit.active_state == "activating")
    {
        departure.will(format!("stop and disable {name}"), move || {
            program::order("systemctl", &["disable", "--now", name])
        });
    }
    Ok(())
}

fn clear_etcd(facts: &Facts, departure: &mut Departure) -> Result<()> {
    let Some(folders) = crate::facts::etcd::own::folders(facts) else {
        return Ok(());
    };
    let words = format!("move etcd's data in {} aside", folders.data);
    if facts.expected.etcd.mode == EtcdMode::Stacked {
        if !cleanup::etcd_entries(&folders.data)?.is_empty() {
            departure.will(words, move || cleanup::set_aside(&folders.data).map(drop));
        }
        return Ok(());
    }
    disable(departure, local::UNIT)?;
    if files::exists(&format!("{}/member", folders.data))? {
        departure.will(words, move || set_aside(&folders).map(drop));
    }
    cleanup::delete(departure, [ETCD_JOIN_CONF, ETCD_JOIN_DROP_IN].map(str::to_owned))
}

/// `kubeadm reset` empties the folder in which a member built by hand often has its certificates.
pub fn spare_others_member(expected: &Expected) -> Result<()> {
    let is_ours = runs_our_member(expected) && expected.etcd.mode == EtcdMode::Systemd;
    let Some(unit) = local::unit()?.filter(|unit| unit.is_in_use() && !is_ours) else {
        return Ok(());
    };
    let member = Local::of_unit(&unit)?;
    let flags = [
        "cert-file",
        "key-file",
        "trusted-ca-file",
        "peer-cert-file",
        "peer-key-file",
        "peer-trusted-ca-file",
    ];
    match flags
        .iter()
        .filter_map(|flag| member.path(flag))
        .find(|path| Path::new(path).starts_with(KUBERNETES_PKI))
    {
        Some(path) => bail!(
            "{} uses {path}, which `kubeadm reset` would delete. Move its files first",
            unit.name
        ),
        None => Ok(()),
    }
}

fn stop_boot_script(expected: &Expected, departure: &mut Departure) -> Result<()> {
    let line = format!("{}\n", expected.name);
    if expected.has_bundle()
        && files::exists(BOOT_SCRIPT)?
        && files::text(BOOT_SCRIPT_DONE)?.is_none_or(|it| it.text != line)
    {
        departure.will("keep cloud-init from joining this host at its next boot", move || {
            durable::write(Path::new(BOOT_SCRIPT_DONE), line.as_bytes(), Mode::PUBLIC, None)
        });
    }
    Ok(())
}

/// `is_local` leaves the Node and the etcd member as they are.
pub fn plan(expected: Expected, is_local: bool) -> Result<Departure> {
    ensure!(
        !is_running(&["init", "join"])?,
        "nothing was changed, because kubeadm is running here"
    );
    let (facts, mut departure) = (Facts::new(expected), Departure::default());
    if let Some(unread) = facts.expected.read_errors().first() {
        bail!("nothing was changed, because {unread}");
    }
    stop_boot_script(&facts.expected, &mut departure)?;
    if !is_local {
        leave_cluster(&facts, &mut departure)?;
    }
    disable(&mut departure, AGENT_UNIT)?;
    let has_joined = Kubeconfig::of_kubelet()?.is_some() || files::exists(KUBELET_CONFIG)?;
    let has_leftovers = facts
        .leftovers()?
        .iter()
        .any(|path| facts.expected.is_control_plane() || !path.ends_with("admin.conf"));
    let is_kubeadms = facts.expected.roles.runs_kubelet() && (has_joined || has_leftovers);
    if is_kubeadms {
        spare_others_member(&facts.expected).context("nothing was changed")?;
        let socket = facts.kubelet().ok().and_then(|kubelet| kubelet.runtime_socket.clone());
        let words =
            "run `kubeadm reset`, which ends every pod here and empties /etc/kubernetes/pki and /var/lib/kubelet";
        // An undo log may hold a copy of a key that kubeadm deletes.
        departure.will(words, move || {
            cleanup::reset_kubeadm(socket.as_deref()).map(|()| crate::state::log::prune())
        });
        departure.notes.push(
            "Rules that kube-proxy and the network plugin have put in iptables go at the next reboot.".to_owned(),
        );
    }
    if runs_our_member(&facts.expected) {
        clear_etcd(&facts, &mut departure)?;
    }
    // On any other host, the interfaces are k3s's or someone else's.
    if is_kubeadms || facts.expected.plan().is_some_and(|plan| plan.node.roles.runs_kubelet()) {
        cleanup::clear_network(&mut departure)?;
    }
    let records = [
        crate::state::bootstrap::PATH,
        crate::peer::vetoes::PATH,
        crate::state::bootstrap::RESULT,
    ];
    cleanup::delete(&mut departure, records.map(str::to_owned))?;
    Ok(departure)
}
