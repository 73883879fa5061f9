//! `kubeadm join`, with a pass in place of the token.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::durable;
use joinwright_common::files::if_present;
use joinwright_common::pki::Pair;
use joinwright_model::bundle::Mode;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::paths::CLUSTER_CA;
use joinwright_model::report::Phase;
use joinwright_model::versions::Kubeadm;
use rcgen::{KeyPair, PublicKeyData};
use serde_json::json;

use super::kubeadm::{self, Failure};
use super::{Run, kubelet_is_in};
use crate::checks::Gate;
use crate::etcd::Member;
use crate::etcd::membership::lock::Lock;
use crate::etcd::membership::remove::Remover;
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::{files, program};
use crate::kube::kubeadm::{BOOTSTRAP_KUBECONFIG, MANIFESTS};
use crate::kube::pass;
use crate::peer::claim::LeaseObserver;
use crate::peer::protocol::PASS;
use crate::reset;
use crate::retry::RetryError;
use crate::state::bootstrap::Begun;

/// In memory, and private.
const SCRATCH: &str = "/run/joinwright";

impl Run<'_> {
    fn adds_stacked_member(&self) -> bool {
        self.plan().etcd.mode == EtcdMode::Stacked && self.plan().node.roles.has(Role::ControlPlane)
    }

    /// The stacked member that etcd lists at this host's address. The error is why that cannot be told.
    fn own_stacked_member(&self) -> Result<Option<Member>, String> {
        let Some(own) = self.plan().own_member().filter(|_| self.adds_stacked_member()) else {
            return Ok(None);
        };
        let roster = self.facts().roster().map_err(|unread| unread.reason)?;
        let member = roster.at(&own.peer_url).map(|seat| seat.member.clone());
        if roster.has_quorum() {
            Ok(member)
        } else {
            Err("etcd has no quorum".to_owned())
        }
    }

    fn take_turn(&self) -> Result<Option<Lock>, RetryError> {
        if !self.plan().node.roles.has(Role::ControlPlane) || self.plan().etcd.mode == EtcdMode::External {
            return Ok(None);
        }
        self.expected(Phase::PreJoin)
            .etcd_cluster()?
            .turn_to_join()
            .map(Some)
            .map_err(RetryError::Transient)
    }

    fn kubeconfig(&self, pass: &Pair) -> Result<String> {
        let authority = self
            .bundle
            .content(CLUSTER_CA)
            .context("the bundle lacks the cluster's CA")?;
        Ok(pass::kubeconfig(&self.plan().kubernetes.endpoint, authority, pass))
    }
}

fn mend_stale_member(run: &mut Run<'_>) -> Result<(), RetryError> {
    let Ok(Some(member)) = run.own_stacked_member() else {
        return Ok(());
    };
    if !member.has_started() {
        return Ok(());
    }
    if !run.options.may_repair {
        let advice = "Run this again with --repair, or run `joinwright-agent etcd repair` first";
        return Err(anyhow!(
            "etcd still lists this host as {}, from before a reinstall. {advice}",
            member.label()
        )
        .into());
    }
    let cluster = run.expected(Phase::PreJoin).etcd_cluster()?;
    let removed = Remover::new(&cluster, true)
        .remove_if_gone(member.id)?
        .map_err(RetryError::Transient)?;
    run.outcome
        .changes
        .extend(removed.iter().map(|member| format!("removed {}", member.label())));
    Ok(())
}

fn kubeadm_join(run: &Run<'_>, pass: &Pair, skipped: &[&str]) -> Result<Result<(), Failure>> {
    let path = run
        .plan()
        .kubernetes
        .join_config
        .as_ref()
        .context("the bundle has no config for `kubeadm join`")?;
    let (mut config, [discovery, own]) = (
        kubeadm::config(run, path.as_str())?,
        ["pass.conf", "join.yaml"].map(|name| format!("{SCRATCH}/{name}")),
    );
    config["discovery"] = json!({"file": {"kubeConfigPath": discovery}});
    if !files::exists(SCRATCH)? {
        durable::make_folder(Path::new(SCRATCH), Mode::PRIVATE_FOLDER)?;
    }
    durable::write(
        Path::new(&discovery),
        run.kubeconfig(pass)?.as_bytes(),
        Mode::PRIVATE,
        None,
    )?;
    durable::write(Path::new(&own), config.to_string().as_bytes(), Mode::PRIVATE, None)?;
    let ran = kubeadm::run(run, &["join", "--config", &own, &kubeadm::skipping(&config, skipped)]);
    let _ = std::fs::remove_dir_all(SCRATCH);
    ran
}

fn attempt(run: &mut Run<'_>) -> Result<Result<(), Failure>> {
    let (key, mut claimant) = (KeyPair::generate()?, LeaseObserver::default());
    let (pass, _turn) = run.until(|run| {
        mend_stale_member(run)?;
        let expected = Expected {
            cluster_exists: true,
            ..run.expected(Phase::PreJoin)
        };
        let claims = expected
            .control_planes()?
            .ask(PASS, &hex::encode(key.subject_public_key_info()))?;
        let certificate: String = claimant.settle(&expected.name, claims)?;
        let pass = Pair {
            public: certificate.into(),
            private: key.serialize_pem().into(),
        };
        // Checks that run during another's join would only see that. Nor must they keep a repair out.
        drop(run.take_turn()?);
        run.pass_gate(
            Gate::Kubeadm,
            Expected {
                pass: Some([&*pass.public, &pass.private].concat()),
                ..expected
            },
        )?;
        Ok((pass, run.take_turn()?))
    })?;
    run.note_kubeadm(Some(Begun::Joining))?;
    kubeadm_join(run, &pass, &[])
}

/// A second try costs little, and a neighbour's restart is enough to fail the first.
pub fn run(run: &mut Run<'_>) -> Result<()> {
    let mut is_last = false;
    loop {
        let failure = match attempt(run)? {
            Ok(()) => {
                run.did("joined the cluster with `kubeadm join`");
                return run.note_kubeadm(None);
            }
            Err(failure) if failure.is_in_preflight => {
                run.note_kubeadm(None)?;
                failure
            }
            Err(failure) => {
                joinwright_common::output::tell(&failure.to_string());
                resume(run).with_context(|| format!("{failure}\nAfter that"))?;
                if kubelet_is_in()? {
                    return Ok(());
                }
                failure
            }
        };
        if std::mem::replace(&mut is_last, true) {
            bail!("{failure}\nNothing of the join is left on this host");
        }
    }
}

/// Once the kubelet is in, or the member may vote, taking it back would harm the cluster.
fn is_past_return(run: &Run<'_>) -> Result<bool> {
    let has_member = files::exists(&format!("{MANIFESTS}/etcd.yaml"))?;
    let may_vote = run
        .own_stacked_member()
        .map_or(true, |member| member.is_some_and(|member| !member.is_learner));
    Ok(kubelet_is_in()? || (has_member && may_vote))
}

fn clear_up(run: &mut Run<'_>) -> Result<()> {
    reset::this_node::spare_others_member(&run.expected(Phase::PreJoin)).context("cannot clear up after the join")?;
    reset::cleanup::reset_kubeadm(None)?;
    run.did("cleared up after its unfinished `kubeadm join`");
    run.until(|run| {
        let Some(learner) = run
            .own_stacked_member()
            .map_err(RetryError::Transient)?
            .filter(|it| it.is_learner)
        else {
            return Ok(());
        };
        let cluster = run.expected(Phase::PreJoin).etcd_cluster()?;
        let removed = Remover::new(&cluster, false).remove(std::slice::from_ref(&learner));
        removed.map_err(|error| RetryError::Transient(format!("{error:#}")))?;
        run.outcome.changes.push(format!("removed {}", learner.label()));
        Ok(())
    })?;
    if let Some(folder) = run.plan().etcd.data_dir.as_ref().filter(|_| run.adds_stacked_member()) {
        let moved = reset::cleanup::set_aside(folder.as_str())?;
        moved
            .into_iter()
            .for_each(|to| run.did(format!("moved the learner's data to {to}")));
    }
    // The reset has taken the CAs.
    run.apply()
}

fn finish_control_plane(run: &mut Run<'_>) -> Result<()> {
    // The cluster may have no quorum, and so give no pass, until this host's member runs again.
    let key = KeyPair::generate()?;
    let pass = Pair {
        public: pass::issue(run.plan().node.name.as_str(), &key)?.into(),
        private: key.serialize_pem().into(),
    };
    if !kubelet_is_in()? {
        durable::write(
            Path::new(BOOTSTRAP_KUBECONFIG),
            run.kubeconfig(&pass)?.as_bytes(),
            Mode::PRIVATE,
            None,
        )?;
        program::order("systemctl", &["restart", "kubelet.service"])?;
    }
    let (votes, _turn) = run.until(|run| {
        run.facts()
            .running_api()
            .map_err(|unread| RetryError::Transient(unread.reason))?;
        let member = run.own_stacked_member().map_err(RetryError::Transient)?;
        Ok((member.is_some_and(|member| !member.is_learner), run.take_turn()?))
    })?;
    let version = run.facts().kubeadm_version()?.context("kubeadm is not installed")?;
    let of_etcd = if votes { Kubeadm::etcd_join_phases(version) } else { &[] };
    kubeadm_join(
        run,
        &pass,
        &[&["preflight", "check-etcd", "kubelet-start"], of_etcd].concat(),
    )?
    .map_err(|failure| anyhow!("{failure}\nThis host is in too far to clear up. Running this again goes on from here"))
}

/// What `kubeadm join` does last, in a phase that cannot be run again.
fn annotate(run: &mut Run<'_>) -> Result<(), RetryError> {
    let facts = Facts::new(run.expected(Phase::PostJoin));
    if !facts.kubeadm_version()?.is_some_and(Kubeadm::annotates_socket) {
        return Ok(());
    }
    let socket = &facts.sockets()?.first().context("no container runtime answers")?.path;
    let client = facts
        .kubelet_client()
        .map_err(|unread| RetryError::Transient(unread.reason))?;
    client
        .annotate_node(
            &facts.expected.name,
            "kubeadm.alpha.kubernetes.io/cri-socket",
            &format!("unix://{socket}"),
        )
        .map_err(|error| RetryError::Transient(error.to_string()))
}

/// Afterwards the host has either joined, or has nothing left of the join.
pub fn resume(run: &mut Run<'_>) -> Result<()> {
    if !is_past_return(run)? {
        clear_up(run)?;
        return run.note_kubeadm(None);
    }
    program::order("systemctl", &["start", "kubelet.service"])?;
    if run.plan().node.roles.has(Role::ControlPlane) {
        finish_control_plane(run)?;
    }
    run.until(|_| {
        if kubelet_is_in()? {
            Ok(())
        } else {
            Err(RetryError::Transient("the kubelet has no certificate yet".into()))
        }
    })?;
    run.until(annotate)?;
    if_present(std::fs::remove_file(BOOTSTRAP_KUBECONFIG))?;
    run.did("finished its unfinished `kubeadm join`");
    run.note_kubeadm(None)
}
