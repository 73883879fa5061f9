//! Removing members: those that are provably gone, or one that the user names.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use joinwright_common::exit::Exit;
use joinwright_common::output::tell;

use super::Cluster;
use super::lock::{Holder, Lock};
use super::removal::{Fate, LEARNERS_GRACE, Watch, objection};
use crate::etcd::roster::{ClusterStatus, MemberStatus};
use crate::etcd::snapshot::{Series, Taken};
use crate::etcd::{Id, Member};
use crate::host::progress::record;
use crate::retry::{Retry, RetryError};

/// Between the two looks of a watch. A member without a leader calls an election within two of etcd's default timeouts.
const LISTENING: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// etcd itself refuses a change until the members have been connected for 5 s.
const SETTLING: Duration = Duration::from_secs(20);
const LOCK_PATIENCE: Duration = Duration::from_secs(90);

pub struct Remover<'a> {
    cluster: &'a Cluster,
    /// Whether a member must be proved gone.
    needs_proof: bool,
    first_seen: BTreeMap<Id, Instant>,
    pub snapshot: Option<Taken>,
    pub removed: Vec<Member>,
}

impl<'a> Remover<'a> {
    pub fn new(cluster: &'a Cluster, needs_proof: bool) -> Self {
        Self {
            cluster,
            needs_proof,
            first_seen: BTreeMap::new(),
            snapshot: None,
            removed: Vec::new(),
        }
    }

    /// The fate of each member that does not answer, among those that `picks` picks; learners first.
    pub fn assess(&mut self, picks: impl Fn(&Member) -> bool) -> Result<(ClusterStatus, Vec<(Member, Fate)>)> {
        let mut has_told = false;
        loop {
            let earlier = self.cluster.look()?;
            let mut silent: Vec<_> = earlier
                .seats
                .iter()
                .filter(|seat| seat.view().is_none() && picks(&seat.member))
                .collect();
            silent.sort_by_key(|seat| !seat.member.is_learner);
            if silent.is_empty() || !earlier.has_quorum() {
                return Ok((earlier, Vec::new()));
            }
            let start = Instant::now();
            let words: Vec<_> = silent
                .iter()
                .map(|seat| (seat.member.id, self.cluster.observer.data_report(&seat.member)))
                .collect();
            sleep(LISTENING.saturating_sub(start.elapsed()));
            let watch = Watch {
                now: self.cluster.look_again(&earlier)?,
                earlier,
            };
            let mut fates = Vec::new();
            for (seat, testimony) in words
                .iter()
                .filter_map(|(id, testimony)| Some((watch.now.seat(*id)?, testimony)))
            {
                let watched = self.first_seen.entry(seat.member.id).or_insert(start).elapsed();
                fates.push((seat.member.clone(), watch.fate(seat, testimony, watched)));
            }
            let Some((learner, _)) = fates.iter().find(|(_, fate)| *fate == Fate::Awaited) else {
                return Ok((watch.now, fates));
            };
            if !std::mem::replace(&mut has_told, true) {
                tell(&format!(
                    "giving {} {} s to start",
                    learner.label_with_urls(),
                    LEARNERS_GRACE.as_secs()
                ));
            }
        }
    }

    pub fn refuse_during_a_join(&self, roster: &ClusterStatus) -> Result<()> {
        match Holder::current(&self.cluster.gateway(roster))? {
            Some(holder) if holder.is_joining => bail!("a join is in progress: {holder}"),
            _ => Ok(()),
        }
    }

    fn lock(&self) -> Result<Lock> {
        let locked = Retry::within(LOCK_PATIENCE).every(RETRY).run(|| {
            let gateway = self.cluster.gateway(&self.cluster.look()?);
            match Lock::take(gateway, &Holder::new(&self.cluster.node_name, false))? {
                Ok(lock) => Ok(lock),
                Err(holder) if holder.is_joining => Err(anyhow!("a join is in progress: {holder}").into()),
                Err(holder) => Err(RetryError::Transient(holder.to_string())),
            }
        });
        locked.map_err(|error| match error {
            RetryError::Transient(holder) => Exit::Undetermined.error(format!("{holder}. Try again")),
            RetryError::Fatal(error) => error,
        })
    }

    /// A fresh look. The inner error is an objection that may pass.
    fn vet(&mut self, id: Id) -> Result<Result<ClusterStatus, String>> {
        let (roster, fates) = if self.needs_proof {
            self.assess(|member| member.id == id)?
        } else {
            (self.cluster.look_again(&self.cluster.look()?)?, Vec::new())
        };
        let Some(target) = roster.seat(id) else {
            return Ok(if roster.has_quorum() {
                Ok(roster)
            } else {
                Err("etcd has no quorum".to_owned())
            });
        };
        let label = target.member.label();
        let doubt = match fates.first() {
            _ if !self.needs_proof => None,
            Some((_, Fate::Gone(_))) => None,
            Some((_, Fate::LooksGone(evidence) | Fate::Joining(evidence))) => Some(evidence.join("; ")),
            None if target.view().is_none() => Some("it cannot be judged".to_owned()),
            _ => bail!("{label} is alive after all"),
        };
        let doubt = doubt.map(|doubt| format!("{label} is no longer proved gone: {doubt}"));
        Ok(objection(&roster, target).or(doubt).map_or(Ok(roster), Err))
    }

    fn take_snapshot(&mut self, roster: &ClusterStatus) -> Result<()> {
        let source = roster
            .live()
            .filter_map(|seat| seat.url().zip(seat.view()))
            .max_by_key(|(_, view)| view.applied);
        let (url, view) = source.context("no voter can give a snapshot")?;
        let taken = Series::of(&self.cluster.etcd, &self.cluster.node_name, "before-removal").take(
            url,
            view,
            &self.cluster.credentials,
        )?;
        tell(&format!("saved and verified {}", taken.path.display()));
        self.snapshot = Some(taken);
        Ok(())
    }

    /// A survivor leads first. The next look's reads then prove that the survivors reach each other without the target.
    fn hand_over(&self, roster: &ClusterStatus, leader: &MemberStatus) -> Result<String> {
        let heirs = roster.live().filter(|seat| seat.member.id != leader.member.id);
        let heir = heirs
            .min_by_key(|seat| roster.lag(seat))
            .context("no other voter can lead")?;
        Ok(match self.cluster.gateway(roster).hand_lead_to(heir.member.id) {
            Ok(()) => {
                record(&format!("handed the lead to {}", heir.member.label()));
                format!("{} keeps taking the lead", leader.member.label())
            }
            Err(trouble) => format!("{} does not hand over the lead: {trouble}", leader.member.label()),
        })
    }

    fn remove_one(&mut self, member: &Member, lock: &Lock, was_sent: &mut bool) -> Result<()> {
        let retry = Retry::after_first_failure(SETTLING).every(RETRY).quietly();
        let removed = retry.run(|| self.try_to_remove(member, lock, was_sent));
        removed.map_err(|error| match error {
            RetryError::Transient(reason) => anyhow!(reason),
            RetryError::Fatal(error) => error,
        })
    }

    /// One attempt, which judges the cluster afresh.
    fn try_to_remove(&mut self, member: &Member, lock: &Lock, was_sent: &mut bool) -> Result<(), RetryError> {
        let roster = self.vet(member.id)?.map_err(RetryError::Transient)?;
        let Some(seat) = roster.seat(member.id) else {
            return Ok(());
        };
        if self.snapshot.is_none() {
            self.take_snapshot(&roster)?;
            // A snapshot takes time, in which the cluster may have changed.
            return self.try_to_remove(member, lock, was_sent);
        }
        if roster.leader == Some(member.id) {
            return Err(RetryError::Transient(self.hand_over(&roster, seat)?));
        }
        if !lock.is_held()? {
            return Err(anyhow!("the membership lock has run out").into());
        }
        *was_sent = true;
        let removed = self.cluster.gateway(&roster).remove(member.id);
        removed.map_err(|trouble| RetryError::Transient(format!("etcd does not take the change: {trouble}")))
    }

    /// For a caller that keeps trying. The inner error is why it must wait.
    pub fn remove_if_gone(mut self, id: Id) -> Result<Result<Vec<Member>, String>> {
        let (roster, mut fates) = self.assess(|member| member.id == id)?;
        Ok(match fates.pop() {
            // Each refusal leaves things as they were, and another host's join or repair will end.
            Some((member, Fate::Gone(_))) => self
                .remove(&[member])
                .map(|()| self.removed)
                .map_err(|error| format!("{error:#}")),
            Some((member, Fate::Alive(why) | Fate::Joining(why) | Fate::LooksGone(why))) => {
                Err(format!("{} is not proved gone: {}", member.label(), why.join("; ")))
            }
            _ => Err(format!("{} answers, or cannot be judged", roster.label(id))),
        })
    }

    /// One at a time, under the lock, after one snapshot. A member that someone else has removed meanwhile is passed over.
    pub fn remove(&mut self, members: &[Member]) -> Result<()> {
        let lock = self.lock().context("nothing was removed")?;
        for member in members {
            let (label, mut was_sent) = (member.label(), false);
            self.remove_one(member, &lock, &mut was_sent)
                .with_context(|| match was_sent {
                    true => {
                        format!(
                            "the removal of {label} is not confirmed; `joinwright-agent etcd status` shows what holds"
                        )
                    }
                    false => format!("{label} was not removed"),
                })?;
            if was_sent {
                record(&format!("removed {} from etcd", member.label_with_urls()));
                self.removed.push(member.clone());
            }
        }
        Ok(())
    }
}
