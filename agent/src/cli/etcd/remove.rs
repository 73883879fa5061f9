//! `etcd repair` and `etcd remove`.

use anyhow::{Result, bail};
use joinwright_common::exit::{Exit, bad_input};
use joinwright_common::output::{tell, versioned};
use joinwright_model::join;
use serde::Serialize;

use crate::cli::confirm::{Consent, confirm};
use crate::cli::log;
use crate::etcd::membership::removal::{Fate, objection};
use crate::etcd::membership::remove::Remover;
use crate::etcd::roster::{ClusterStatus, MemberStatus};
use crate::etcd::snapshot::Taken;
use crate::etcd::{Id, Member};
use crate::facts::expected::Access;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
pub struct Named {
    /// The member's name, or its id in hex
    #[arg(value_name = "NAME|ID")]
    member: String,
    #[command(flatten)]
    pub arguments: Arguments,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(skip)]
    member: Member,
    id: Id,
    name: String,
    peer_urls: Vec<String>,
    state: &'static str,
    evidence: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

#[derive(Default, Serialize)]
struct Outcome {
    changed: bool,
    removed: Vec<Entry>,
    left: Vec<Entry>,
    snapshot: Option<Taken>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Entry {
    fn new(member: &Member, state: &'static str, evidence: Vec<String>, advice: Option<String>) -> Self {
        let Member {
            id, name, peer_urls, ..
        } = member.clone();
        Self {
            member: member.clone(),
            id,
            name,
            peer_urls,
            state,
            evidence,
            advice,
        }
    }

    fn text(&self, verb: &str) -> String {
        let evidence = self.evidence.iter().map(|line| format!("  - {line}\n"));
        let lines: String = evidence
            .chain(self.advice.iter().map(|advice| format!("  > {advice}\n")))
            .collect();
        format!("{verb} {}\n{lines}", self.member.label_with_urls())
    }
}

fn carry_out(
    arguments: &Arguments,
    mut remover: Remover<'_>,
    roster: &ClusterStatus,
    mut outcome: Outcome,
) -> Result<Exit> {
    let members: Vec<_> = outcome.removed.iter().map(|entry| entry.member.clone()).collect();
    let mut remaining = roster.clone();
    for member in &members {
        if let Some(reason) = remaining
            .seat(member.id)
            .and_then(|target| objection(&remaining, target))
        {
            bail!("nothing was changed, because {reason}");
        }
        remaining.seats.retain(|seat| seat.member.id != member.id);
    }
    let texts = |entries: &[Entry], verb| entries.iter().map(|entry| entry.text(verb)).collect::<String>();
    let (afterwards, mut done) = (format!("Afterwards {}.\n", remaining.describe_quorum()), Ok(()));
    if !members.is_empty() {
        remover.refuse_during_a_join(roster)?;
        if !arguments.consent.dry_run {
            confirm(
                &(texts(&outcome.removed, "Will remove") + &afterwards + "A verified snapshot is taken first."),
                arguments.consent.yes,
            )?;
            log::to_journal();
            done = remover.remove(&members);
            outcome.removed.retain(|entry| remover.removed.contains(&entry.member));
        }
    }
    // A change that was made is reported, whatever came after it.
    let exit = match done {
        Err(error) if outcome.removed.is_empty() => return Err(error),
        Err(error) => {
            tell(&format!("error: {}", outcome.error.insert(format!("{error:#}"))));
            Exit::of(&error)
        }
        Ok(()) if arguments.consent.dry_run && !members.is_empty() => Exit::Changes,
        Ok(()) if outcome.left.iter().any(|entry| entry.state != "alive") => Exit::Failed,
        Ok(()) => Exit::Fine,
    };
    (outcome.changed, outcome.snapshot) = (!outcome.removed.is_empty(), remover.snapshot);
    let removed = match &outcome.removed {
        none if none.is_empty() && !members.is_empty() => "No change: another run has done it.\n".to_owned(),
        none if none.is_empty() => "No change: no member is provably gone.\n".to_owned(),
        some if arguments.consent.dry_run => texts(some, "Would remove") + &afterwards,
        some => some
            .iter()
            .map(|entry| format!("Removed {}.\n", entry.member.label()))
            .collect(),
    };
    arguments
        .consent
        .output
        .result(&versioned(&outcome), || texts(&outcome.left, "Leaving") + &removed)?;
    Ok(exit)
}

fn require_quorum(roster: &ClusterStatus) -> Result<()> {
    if roster.has_quorum() {
        return Ok(());
    }
    let troubles: String = roster.troubles().map(|line| format!("\n  - {line}")).collect();
    bail!("nothing was changed, because etcd has no quorum. Bring members back, or else restore a snapshot{troubles}")
}

pub fn repair(arguments: &Arguments) -> Result<Exit> {
    let cluster = arguments.access.expected()?.etcd_cluster()?;
    let (mut remover, mut outcome) = (Remover::new(&cluster, true), Outcome::default());
    let (roster, fates) = remover.assess(|_| true)?;
    require_quorum(&roster)?;
    for (member, fate) in fates {
        let on_purpose = format!(
            "If it is gone for good, run `joinwright-agent etcd remove {}`.",
            member.id
        );
        match fate {
            Fate::Gone(evidence) => outcome.removed.push(Entry::new(&member, "gone", evidence, None)),
            Fate::LooksGone(evidence) => {
                outcome
                    .left
                    .push(Entry::new(&member, "looks-gone", evidence, Some(on_purpose)))
            }
            Fate::Alive(evidence) => outcome.left.push(Entry::new(&member, "alive", evidence, None)),
            Fate::Joining(evidence) => {
                bail!(
                    "nothing was changed, because a join is in progress: {}",
                    evidence.join("; ")
                )
            }
            Fate::Awaited => {}
        }
    }
    carry_out(arguments, remover, &roster, outcome)
}

/// A word that is one member's name and another's id is refused, as is a shortened id.
fn find<'a>(roster: &'a ClusterStatus, word: &str) -> Result<&'a MemberStatus> {
    let is_meant = |seat: &&MemberStatus| {
        (!word.is_empty() && seat.member.name == word) || Id::from_hex(word) == Some(seat.member.id)
    };
    match roster.seats.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [seat] => Ok(seat),
        [] => Err(bad_input(format!(
            "etcd has no member {word:?}. It has {}",
            join(roster.members().map(Member::label), ", ")
        ))),
        ref all => Err(bad_input(format!(
            "{word:?} fits {}. Name one by its id",
            join(all.iter().map(|seat| seat.member.label()), " and ")
        ))),
    }
}

pub fn remove(Named { member, arguments }: &Named) -> Result<Exit> {
    let cluster = arguments.access.expected()?.etcd_cluster()?;
    let roster = cluster.look()?;
    require_quorum(&roster)?;
    let seat = find(&roster, member)?;
    let (state, evidence) = match seat.view() {
        Some(_) => (
            "alive",
            "it is alive; its etcd will stop, and so will an API server that uses no other".to_owned(),
        ),
        None => ("looks-gone", seat.trouble().unwrap_or_default()),
    };
    let advice = "Its data stays on its host. Stop etcd there, and take the node out of the cluster file.".to_owned();
    let outcome = Outcome {
        removed: vec![Entry::new(&seat.member, state, vec![evidence], Some(advice))],
        ..Outcome::default()
    };
    carry_out(arguments, Remover::new(&cluster, false), &roster, outcome)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::samples::*;

    #[test]
    fn a_member_is_named_whole_and_without_doubt() {
        let roster = roster(
            &[
                member("cp1", 11),
                member("b", 12),
                member("cp3", 0xd1),
                unstarted_learner(14),
            ],
            &[11],
        );
        let found = |word| {
            find(&roster, word)
                .map(|seat| seat.member.id.0)
                .map_err(|error| error.to_string())
        };
        assert_eq!([found("cp1"), found("00D1"), found("e")], [Ok(11), Ok(0xd1), Ok(14)]);
        assert!(found("b").unwrap_err().contains("fits b (c) and cp1 (b)"));
        assert!(
            ["d", "", "cp"]
                .into_iter()
                .all(|word| found(word).unwrap_err().contains("no member"))
        );
    }
}
