use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::durable::Batch;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, tell, versioned};
use joinwright_model::bundle::Mode;
use joinwright_model::count;
use joinwright_model::names::NodeName;
use serde::Serialize;

use super::init::has_the_starters_addresses;
use super::node_filter::Chosen;
use super::secrets::expiry_note;
use crate::node_list::some_of;
use crate::output::artifacts::Courier;
use crate::output::interrupted::{Journal, Leftovers, Unreported};
use crate::output::update::Update;
use crate::progress;
use crate::render;
use crate::render::{Bundle, Credentials};
use crate::state::lock::{Lock, start_over};
use crate::state::project::{Location, Project};
use crate::state::secrets::Secrets;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    location: Location,
    /// Bundles go to DIR/nodes/NAME [default: out beside FILE]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    nodes: Chosen,
    /// Show what would change, with secrets hidden, and write nothing
    #[arg(long)]
    diff: bool,
    /// Put placeholders in place of secrets, for reviewing a change; leaves the lock alone
    #[arg(long, conflicts_with = "secrets")]
    no_secrets: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    changed: bool,
    generation: u64,
    output_dir: String,
    need_apply: BTreeSet<NodeName>,
    removed: BTreeSet<NodeName>,
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.location.open()?;
    let cluster = &project.cluster;
    arguments.nodes.check(&project.cluster)?;
    let mut lock = project.lock.clone().unwrap_or_else(|| Lock::founding(cluster));
    lock.check(cluster, &project.lock_path)?;
    let mut notes = Vec::new();
    lock.follow(cluster, &mut notes);
    let folder = arguments
        .output_dir
        .clone()
        .unwrap_or_else(|| project.folder.join("out"));
    let journal = Journal::new(&project.lock_path, &folder);
    let interrupted = if arguments.no_secrets { None } else { journal.read()? };
    let secrets = (!arguments.no_secrets)
        .then(|| complete_secrets(&project, &mut lock, &mut notes))
        .transpose()?;
    let secrets_are_new = secrets.as_ref().is_some_and(|secrets| secrets.store.is_new())
        || interrupted.as_ref().is_some_and(|earlier| earlier.secrets_are_new);
    if secrets.is_some() && project.lock.is_none() && !secrets_are_new {
        notes.push(format!(
            "These secrets were rendered with before, and {} is missing, so the founder and etcd's first members are \
             chosen anew. If any node has been set up, restore the lock and render again before you apply.",
            project.lock_path.display()
        ));
    }

    let mut bundles = render::bundles(
        cluster,
        &lock,
        &Credentials::new(secrets.as_ref(), cluster, &project.folder)?,
    )?;
    let plans = || bundles.iter().map(|bundle| &bundle.manifest.plan);
    let refused = project
        .lock
        .iter()
        .flat_map(|previous| previous.refused_changes(plans()));
    notes.extend(refused.map(|change| format!("{}. {}", change.problem, change.advice)));
    if project.lock.as_ref().is_some_and(|previous| !previous.has_settings()) {
        notes.push(
            "The lock does not record the previous render's version, CNI and etcd settings, so a change to them is not \
             warned of here. Each joined node still checks its bundle."
                .to_owned(),
        );
    }
    lock.record_settings(plans());
    let mut need_apply = BTreeSet::new();
    if secrets.is_some() {
        let digests = bundles
            .iter()
            .map(|bundle| Ok((bundle.manifest.plan.node.name.clone(), bundle.digest()?)));
        need_apply.extend(lock.record_bundles(digests.collect::<Result<Vec<_>>>()?.into_iter()));
    }
    let mut leftovers = Leftovers::in_output(&folder)?;
    if secrets.is_some() {
        leftovers.add_project(&project, &journal)?;
    }
    let was_interrupted = interrupted.is_some() || !leftovers.is_empty();
    // Before the output is compared, so that what is deleted here is written again if it is needed.
    if was_interrupted && !arguments.diff {
        if let Some(secrets) = &secrets {
            secrets.store.put_recovered_in_place()?;
        }
        leftovers.remove()?;
    }
    let mut update = Update::new(folder.clone(), cluster.name.clone());
    update.visit_others(|node| cluster.node(node).is_some(), arguments.nodes.is_all())?;
    bundles.retain(|bundle| arguments.nodes.has(&bundle.manifest.plan.node.name));
    let (mut courier, rendered) = (Courier::new(cluster)?, bundles.len());
    for Bundle { manifest, .. } in &mut bundles {
        manifest.generation = lock
            .nodes
            .get(&manifest.plan.node.name)
            .map_or(0, |node| node.generation);
    }
    for portion in progress::in_portions("archives", bundles.into_iter()) {
        for (bundle, parcels) in portion.iter().zip(courier.of_nodes(&portion)?) {
            update.put(bundle)?;
            update.put_parcels_of(&bundle.manifest.plan.node.name, parcels)?;
        }
    }
    update.put_parcels([courier.inventory(&project.folder)?])?;
    notes.extend(courier.notes().into_iter().filter(|_| !update.is_empty()));
    notes.extend(cluster.etcd_package_note().filter(|_| project.lock.is_none()));
    if project.lock.is_none() && secrets.is_some() && has_the_starters_addresses(cluster) {
        let start_over = start_over(&project.lock_path.display());
        notes.push(format!(
            "The nodes have the starter file's example addresses, and the lock keeps the endpoint. {start_over}"
        ));
    }
    need_apply.extend(update.outdated.iter().cloned());
    notes.append(&mut update.notes);

    let new_lock = Some(&lock).filter(|lock| secrets.is_some() && project.lock.as_ref() != Some(*lock));
    let changed = was_interrupted
        || !update.is_empty()
        || new_lock.is_some()
        || secrets.as_ref().is_some_and(|secrets| secrets.store.has_changes());
    let removed = update.removed.iter().cloned().collect();
    let mut report = Unreported {
        need_apply,
        removed,
        notes,
        secrets_are_new,
    };
    // Other nodes' bundles may still be half written after a render with --node.
    let ends_journal = interrupted.is_none() || arguments.nodes.is_all();
    if let Some(earlier) = interrupted {
        report.add_earlier(earlier, cluster, new_lock.is_some());
    }
    if !arguments.diff {
        update.refuse_loss()?;
        let mut batch = Batch::default();
        if secrets.is_some() {
            journal.stage(&report, new_lock.is_some(), &mut batch)?;
        }
        write(batch, &project, secrets.as_ref(), new_lock, &update)?;
        if secrets.is_some() && (project.lock.is_none() || secrets_are_new) {
            let (lock, secrets) = (project.lock_path.display(), project.secrets_folder.display());
            report.notes.push(format!(
                "Commit {lock}. Back up {secrets}, which git ignores: without it, no node can be added."
            ));
        }
    }
    if was_interrupted && arguments.diff {
        report
            .notes
            .push("An earlier run was interrupted. Run `joinwright render` to finish it.".to_owned());
    }
    let outcome = Outcome {
        changed,
        generation: lock.generation,
        output_dir: folder.display().to_string(),
        need_apply: report.need_apply,
        removed: report.removed,
        notes: report.notes,
        diff: arguments.diff.then(|| update.diff()),
    };
    arguments.output.result(&versioned(&outcome), || {
        outcome.describe(rendered, arguments.no_secrets)
    })?;
    outcome.notes.iter().for_each(|note| tell(&format!("note: {note}")));
    if secrets.is_some() && !arguments.diff && ends_journal {
        journal.remove()?;
    }
    Ok(if arguments.diff && changed {
        Exit::Changes
    } else {
        Exit::Fine
    })
}

fn complete_secrets(project: &Project, lock: &mut Lock, notes: &mut Vec<String>) -> Result<Secrets> {
    let mut secrets = Secrets::open(&project.secrets_folder, &project.cluster, project.lock.as_ref())?;
    lock.authorities = secrets.fingerprints.clone();
    secrets.load_leaves(&project.cluster, lock)?;
    secrets.complete_leaves(&project.cluster, lock, notes)?;
    notes.extend(expiry_note(&secrets));
    Ok(secrets)
}

/// In this order, so that no lock names secrets, and no bundle holds any, that a crash could lose.
fn write(
    mut batch: Batch,
    project: &Project,
    secrets: Option<&Secrets>,
    lock: Option<&Lock>,
    update: &Update,
) -> Result<()> {
    if let Some(secrets) = secrets {
        secrets.store.restrict()?;
        secrets.store.stage(&mut batch)?;
    }
    if let Some(lock) = lock {
        batch.write(&project.lock_path, lock.to_text()?.as_bytes(), Mode::PUBLIC)?;
        batch.barrier();
    }
    update.stage(&mut batch)?;
    batch.commit()?;
    update.prune();
    Ok(())
}

impl Outcome {
    fn describe(&self, bundles: usize, placeholders: bool) -> String {
        let (bundles, folder) = (count(bundles, "bundle"), &self.output_dir);
        let mut text = match &self.diff {
            _ if !self.changed => format!("No change: {bundles} in {folder}\n"),
            Some(diff) => format!("{diff}Nothing was written.\n"),
            None if placeholders => format!("Rendered {bundles} into {folder}, with placeholders for secrets\n"),
            None => format!("Rendered {bundles} into {folder} (generation {})\n", self.generation),
        };
        if !self.removed.is_empty() {
            text += &format!("No longer in the cluster: {}\n", some_of(self.removed.iter()));
        }
        if !self.need_apply.is_empty() {
            text += &format!(
                "Need `joinwright-agent bootstrap` with their new bundle: {}\n",
                some_of(self.need_apply.iter())
            );
        }
        text
    }
}
