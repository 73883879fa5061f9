//! `kubeadm init`, and making sure that there is no cluster yet.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use joinwright_common::pki::BACKDATING;
use joinwright_common::x509::{Certificate, date};
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::{AGENT_PKI, KUBEADM};
use joinwright_model::report::Phase;
use time::OffsetDateTime;

use super::{Run, kubeadm};
use crate::checks::Gate;
use crate::etcd::membership;
use crate::facts::Facts;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;
use crate::host::{block_on, files};
use crate::kube::kubeadm::MANIFESTS;
use crate::peer::founding::{PeerStateReply, Subject, objection};
use crate::peer::standing;
use crate::peer::vetoes::Vetoes;
use crate::retry::RetryError;
use crate::state::bootstrap::Begun;

/// After this long, a host that hears from no other node may well be a reinstalled one.
const FIRST_DAY: Duration = Duration::from_secs(24 * 3600);
/// Half of the default timeout.
const LOAD_BALANCER_WAIT: Duration = Duration::from_secs(10 * 60);

pub fn may_found(run: &Run<'_>, facts: &Facts, subject: Subject) -> Result<(), RetryError> {
    let plan = run.plan();
    let mut words = block_on(standing::of_all(&facts.expected.agent_tls()?, plan))?;
    let mut vetoes = Vetoes::read(plan)?;
    let all_answered = standing::all_answered(plan, &words);
    vetoes.update(plan, &words, all_answered)?;
    for word in &mut words {
        word.must_answer |= vetoes.must_answer(&word.node);
    }
    let is_alone = !plan.peers.is_empty() && words.iter().all(|word| word.standing.is_err());

    let is_resuming = run.unfinished.kubeadm == Some(Begun::Founding);
    if !is_resuming {
        let own = Facts::new(crate::facts::expected::Expected::from_bundle(run.bundle.clone(), None)).standing()?;
        words.push(PeerStateReply {
            node: "this host".to_owned(),
            must_answer: true,
            standing: Ok(own),
        });
    }
    let says_so_now = words.iter().any(|word| word.veto(subject).is_some());
    let remembered = if says_so_now || all_answered {
        None
    } else {
        remembered_veto(subject, &vetoes, &words)
    };
    if let Some(reason) = remembered.or_else(|| objection(subject, &words, run.options.ignores_silence)) {
        return Err(RetryError::Transient(reason));
    }
    if is_alone && !is_resuming && !run.options.ignores_silence {
        let rendered = first_render(run)?;
        if OffsetDateTime::now_utc() - rendered > FIRST_DAY {
            return Err(RetryError::Transient(format!(
                "it cannot tell whether a cluster exists: no other node answers, and the cluster file was first rendered \
                 at {}. Start another node's agent or `bootstrap`; or if you are sure that none exists, pass --found",
                date(rendered)
            )));
        }
    }
    Ok(())
}

/// This host's own, or else another's.
fn remembered_veto(subject: Subject, own: &Vetoes, words: &[PeerStateReply]) -> Option<String> {
    let of_peer =
        |word: &PeerStateReply| Some((word.node.clone(), word.standing.as_ref().ok()?.remembered_veto.clone()?));
    let own = own.veto(subject).map(|veto| ("this host".to_owned(), veto));
    let (keeper, veto) = own.or_else(|| words.iter().find_map(of_peer))?;
    Some(format!(
        "the cluster exists, and does not answer here: {veto}, as was reported earlier to {keeper}. That holds until every \
         node answers that it is empty. To give that cluster up, run `joinwright-agent reset --local` on {keeper}"
    ))
}

/// The first render makes the agents' CA.
fn first_render(run: &Run<'_>) -> Result<OffsetDateTime> {
    let pem = run
        .bundle
        .content(&format!("{AGENT_PKI}/ca.crt"))
        .context("the bundle lacks the agents' CA")?;
    Ok(Certificate::from_pem(pem)?.not_before + BACKDATING)
}

/// `kubeadm init` talks to its own API server through the endpoint, and fails late if nothing passes that on.
fn endpoint_is_up(run: &Run<'_>, facts: &Facts, waiting_since: &mut Option<Instant>) -> Result<(), RetryError> {
    // Silence is no sign: some clouds' load balancers drop packets until a backend is healthy.
    let Err(RequestError::Connection(reach @ (Reach::Refused | Reach::HostDown))) = facts.api()? else {
        return Ok(());
    };
    // Such as kube-vip, or HAProxy, which the kubelet starts together with the API server.
    let has_static_pod = files::names(MANIFESTS)?.iter().any(|name| !name.starts_with('.'));
    let is_waived = run.plan().agent.waive.contains_key("cluster.api");
    let has_waited = waiting_since.get_or_insert_with(Instant::now).elapsed() > LOAD_BALANCER_WAIT;
    if has_static_pod || is_waived || has_waited || facts.endpoint_is_own_api_server()? {
        return Ok(());
    }
    Err(RetryError::Transient(format!(
        "nothing listens at the endpoint {}, through which `kubeadm init` has to reach this host ({reach}). Start the load \
         balancer. In case it only listens once an API server is up, this goes on after {}",
        run.plan().kubernetes.endpoint,
        humantime::format_duration(LOAD_BALANCER_WAIT)
    )))
}

/// Every control plane may have been reinstalled, while etcd still has the cluster.
fn etcd_is_empty(run: &Run<'_>, facts: &Facts) -> Result<(), RetryError> {
    let holds_one = match run.plan().etcd.mode {
        EtcdMode::Stacked => Ok(facts.etcd_views().is_ok()),
        _ => {
            let credentials = facts.etcd_credentials()?;
            membership::holds_kubernetes(facts.etcd()?, &credentials)
        }
    };
    match holds_one {
        Ok(true) => Err(RetryError::Transient(format!(
            "the cluster exists, and does not answer here: etcd holds its data. If no control plane is left, and etcd is not \
             stacked, run `kubeadm init --config {KUBEADM}` here"
        ))),
        Err(error) if !run.options.ignores_silence => Err(RetryError::Transient(format!(
            "it cannot tell whether etcd holds a cluster; if none does, pass --found: {error:#}"
        ))),
        _ => Ok(()),
    }
}

fn init(run: &mut Run<'_>, skipped: &[&str]) -> Result<()> {
    let path = run
        .plan()
        .kubernetes
        .init_config
        .clone()
        .context("the bundle has no config for `kubeadm init`")?;
    let skipped = kubeadm::skipping(&kubeadm::config(run, path.as_str())?, skipped);
    run.note_kubeadm(Some(Begun::Founding))?;
    if let Err(failure) = kubeadm::run(
        run,
        &["init", "--config", path.as_str(), "--skip-token-print", &skipped],
    )? {
        if run.facts().leftovers()?.is_empty() {
            run.note_kubeadm(None)?;
            bail!("{failure}");
        }
        let is_stacked = run.plan().etcd.mode == EtcdMode::Stacked;
        let or = if is_stacked {
            ", and `joinwright-agent reset --local` starts over"
        } else {
            ""
        };
        bail!("{failure}\nRunning this again goes on from here{or}");
    }
    run.did("founded the cluster with `kubeadm init`");
    run.note_kubeadm(None)
}

/// Returns whether this host has founded the cluster.
pub fn unless_it_exists(run: &mut Run<'_>) -> Result<bool> {
    let mut waiting_since = None;
    let founds = run.plan().is_founder()
        && run.until(|run| {
            let facts = run.facts();
            if facts.api()?.is_ok() {
                Vetoes::read(run.plan())?.note_running_cluster(run.plan())?;
                return Ok(false);
            }
            may_found(run, &facts, Subject::Kubernetes)?;
            endpoint_is_up(run, &facts, &mut waiting_since)?;
            run.pass_gate(Gate::Kubeadm, run.expected(Phase::PreJoin))?;
            etcd_is_empty(run, &run.facts()).map(|()| true)
        })?;
    if founds {
        init(run, &[])?;
    }
    Ok(founds)
}

/// It only goes forward, since etcd may have taken writes. kubeadm keeps what it finds.
pub fn resume(run: &mut Run<'_>) -> Result<()> {
    if run.facts().leftovers()?.is_empty() {
        return run.note_kubeadm(None);
    }
    // No node gets a pass before this has finished, so one that has joined is in a cluster founded meanwhile.
    run.until(|run| match may_found(run, &run.facts(), Subject::Kubernetes) {
        Err(RetryError::Transient(reason)) => Err(RetryError::Transient(format!(
            "{reason}\n  This host's own `kubeadm init` is unfinished. To give that up, run `joinwright-agent reset --local`"
        ))),
        other => other,
    })?;
    init(run, &["preflight"])
}
