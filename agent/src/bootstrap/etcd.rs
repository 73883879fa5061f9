//! Starts this host's etcd member under systemd, either in a new etcd cluster or by joining a running one.
//!
//! A *gate* is a set of checks that must pass before a step is taken.

use anyhow::Result;
use joinwright_model::names::{EtcdMode, Role};
use joinwright_model::report::Phase;

use super::context::Bootstrap;
use super::result::Stage;
use super::{gate, init_guard};
use crate::checks::Gate;
use crate::etcd::membership::join_executor::MemberJoin;
use crate::host::progress::fail_point;
use crate::peer::init_decision::InitTarget;
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;

/// Starts the member, and waits until it is a voting member. Does nothing if this host has no member under systemd.
pub fn start_member(bootstrap: &mut Bootstrap<'_>) -> Result<()> {
    let plan = bootstrap.plan();
    if plan.etcd.mode != EtcdMode::Systemd || !plan.node.roles.has(Role::Etcd) {
        return Ok(());
    }
    bootstrap.enter_stage(Stage::Etcd)?;

    // A member with data has its member id and cluster id stored on disk.
    let has_data = bootstrap.pre_join_facts().etcd_data()?.stored_ids.is_some();
    let operation = match bootstrap.unfinished_operations.etcd {
        // The member was set up earlier, and nothing is left to finish.
        None if has_data => return Ok(()),
        Some(Operation::Join) => Operation::Join,
        Some(Operation::Init) if has_data => Operation::Init,
        // If a new cluster's member has written no data yet, decide again: a cluster may have appeared since.
        None | Some(Operation::Init) => bootstrap.retry(choose_new_cluster_or_join)?,
    };

    let cluster = bootstrap.expected(Phase::PreJoin).etcd_cluster()?;
    let mut join = MemberJoin::new(&cluster, bootstrap.options.may_repair)?;
    bootstrap.unfinished_operations.etcd = Some(operation);
    bootstrap.unfinished_operations.save()?;

    if operation == Operation::Init {
        join.member.enable_and_start()?;
        bootstrap.record_change("started etcd as an initial member of a new etcd cluster");
        // Tests can kill the process here, to simulate a power cut.
        fail_point("etcd-started");
    }

    // A member of a new cluster has nothing to join. For such a member, this only waits until it votes.
    let join_result = join.run(bootstrap.time_left());
    bootstrap.result.changes.append(&mut join.changes);
    join_result?;

    bootstrap.unfinished_operations.etcd = None;
    bootstrap.unfinished_operations.save()
}

/// Decides whether the member joins a running etcd cluster or starts a new one, and runs the checks for that case.
fn choose_new_cluster_or_join(bootstrap: &mut Bootstrap<'_>) -> Result<Operation, RetryError> {
    let facts = bootstrap.pre_join_facts();

    // A member serves clients only once it has been part of a quorum, so any answer shows that the cluster exists.
    if facts.etcd_endpoint_statuses().is_ok() {
        gate::check(bootstrap, Gate::BeforeEtcdJoin, &bootstrap.expected(Phase::PreJoin))?;
        return Ok(Operation::Join);
    }

    let is_initial_member = bootstrap
        .plan()
        .local_etcd_member()
        .is_some_and(|member| member.initial);
    if !is_initial_member {
        return Err(RetryError::Transient(
            "this host's etcd member has to join a running etcd cluster, and no member answers".to_owned(),
        ));
    }

    init_guard::require_no_existing_cluster(bootstrap, &facts, InitTarget::Etcd)?;
    gate::check(bootstrap, Gate::BeforeEtcdInit, &bootstrap.expected(Phase::PreJoin))?;
    Ok(Operation::Init)
}
