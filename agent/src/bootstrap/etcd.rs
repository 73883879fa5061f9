//! This host's member under systemd: founding with the others, or joining them.

use anyhow::Result;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::report::Phase;

use super::result::Stage;
use super::{Run, init};
use crate::checks::Gate;
use crate::etcd::membership::join::Join;
use crate::host::progress::fail_point;
use crate::peer::founding::Subject;
use crate::retry::RetryError;
use crate::state::bootstrap::Begun;

fn choose(run: &mut Run<'_>) -> Result<Begun, RetryError> {
    let facts = run.facts();
    // A member serves clients only once it has been part of a quorum.
    if facts.etcd_views().is_ok() {
        return run
            .pass_gate(Gate::EtcdJoin, run.expected(Phase::PreJoin))
            .map(|()| Begun::Joining);
    }
    if !run.plan().own_member().is_some_and(|member| member.initial) {
        return Err(RetryError::Transient(
            "this member is to join a running etcd, and none answers".to_owned(),
        ));
    }
    init::may_found(run, &facts, Subject::Etcd)?;
    run.pass_gate(Gate::EtcdInit, run.expected(Phase::PreJoin))
        .map(|()| Begun::Founding)
}

pub fn bring_up(run: &mut Run<'_>) -> Result<()> {
    if run.plan().etcd.mode != EtcdMode::Systemd || !run.plan().node.roles.has(Role::Etcd) {
        return Ok(());
    }
    run.enter(Stage::Etcd)?;
    let begun = match (run.unfinished.etcd, run.facts().etcd_data()?.stored.is_some()) {
        (None, true) => return Ok(()),
        (Some(begun), true) | (Some(begun @ Begun::Joining), false) => begun,
        _ => run.until(choose)?,
    };
    let cluster = run.expected(Phase::PreJoin).etcd_cluster()?;
    let mut join = Join::new(&cluster, run.options.may_repair)?;
    run.unfinished.etcd = Some(begun);
    run.unfinished.save()?;
    if begun == Begun::Founding {
        join.unit.start()?;
        run.did("started etcd, as one of its founding members");
        fail_point("etcd-started");
    }
    let joined = join.run(run.time_left());
    run.outcome.changes.append(&mut join.changes);
    joined?;
    run.unfinished.etcd = None;
    run.unfinished.save()
}
