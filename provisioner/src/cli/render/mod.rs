//! `joinwright render`: writes each node's bundle (its settings and files), the files that deliver the bundles, the
//! secrets and the lock file.
//!
//! Everything is first worked out in memory, and then written in one batch. So a render that fails leaves the previous
//! output intact, and `--diff` simply skips the writing.
//!
//! The render's report is kept on disk, in a journal, until it has been printed. If the render is killed, the next one
//! prints that report.

mod result;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use joinwright_common::durable::Batch;
use joinwright_common::exit::Exit;
use joinwright_common::output::OutputArgs;
use joinwright_common::parallel;
use joinwright_model::bundle::FileMode;

use super::init::has_example_addresses;
use super::node_filter::NodeFilter;
use super::secrets::expiry_note;
use crate::inputs::InputReader;
use crate::output::artifacts::{ArtifactBuilder, cilium, seed_notes};
use crate::output::interrupted::{Journal, Leftovers, PendingReport};
use crate::output::layout::CILIUM_VALUES_FILE;
use crate::output::render_cache::RenderCache;
use crate::output::summary::{ChangeSummary, summarise};
use crate::output::update::OutputUpdate;
use crate::progress;
use crate::render::{Bundle, Credentials, render_bundles};
use crate::state::downloads::{Downloads, Fetch};
use crate::state::lock::{LockFile, start_over_advice};
use crate::state::project::{Project, ProjectArguments};
use crate::state::secrets::Secrets;
use result::RenderResult;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// Bundles go to DIR/nodes/NAME [default: out beside FILE]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    nodes: NodeFilter,
    /// Show the settings and files that would change, with secrets hidden, and write nothing
    #[arg(long)]
    diff: bool,
    /// Write placeholders instead of secrets, for reviewing a change; does not change the lock file
    #[arg(long, conflicts_with = "secrets")]
    no_secrets: bool,
    /// Fetch the manifests' URLs again, and pin what they serve now
    #[arg(long)]
    refetch: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl Arguments {
    fn output_folder(&self, project: &Project) -> PathBuf {
        self.output_dir.clone().unwrap_or_else(|| project.folder.join("out"))
    }

    /// Whether no flag changes what is rendered or written.
    fn is_plain_render(&self) -> bool {
        self.nodes.includes_all() && !self.diff && !self.no_secrets && !self.refetch
    }
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    let project = arguments.project.open()?;
    arguments.nodes.validate(&project.cluster)?;

    let mut cache = None;
    if arguments.is_plain_render() {
        cache = RenderCache::open(&project, &arguments.output_folder(&project));
    }
    if cache.as_ref().is_some_and(RenderCache::is_current) {
        print_no_change(arguments, &project)?;
        return Ok(Exit::Success);
    }

    let mut render = Render::start(arguments, &project)?;
    let mut bundles = render.render_all_bundles()?;
    bundles.retain(|bundle| arguments.nodes.includes(bundle.node_name()));
    let bundle_count = bundles.len();

    // Clean up before comparing. If the clean-up deletes a file that is still needed, the comparison then finds the
    // file missing, and it is written again.
    let was_interrupted = render.clean_up_after_interruption()?;
    let update = render.compare_with_output(bundles)?;
    let changed = was_interrupted || !update.is_empty() || render.changes_lock_file() || render.changes_secrets();

    // After an interruption, a render with --node may leave other bundles half written, so the journal must stay.
    let keeps_journal = render.interrupted_report.is_some() && !arguments.nodes.includes_all();
    render.add_interrupted_report();
    if !arguments.diff {
        render.write(&update)?;
    } else if was_interrupted {
        render.add_note("An earlier render was interrupted. Run `joinwright render` to finish it.");
    }

    let mut result = RenderResult {
        changed,
        generation: render.lock.generation,
        output_dir: render.output_folder.display().to_string(),
        need_delivery: &render.report.need_delivery,
        removed: &render.report.removed,
        notes: &render.report.notes,
        summary: None,
        diff: None,
    };
    if arguments.diff {
        result.summary = Some(render.summarise(&update)?);
        result.diff = Some(update.diff());
    }
    result.print(arguments, &project.cluster, bundle_count)?;

    if !arguments.diff && !arguments.no_secrets && !keeps_journal {
        render.journal.remove()?;
    }
    if let Some(cache) = cache
        && !changed
        && !render.downloads.has_new_copies()
        && !render.has_note_to_repeat
    {
        // If this fails, the next render only takes longer.
        let _ = cache.save();
    }
    Ok(if arguments.diff && changed {
        Exit::ChangesFound
    } else {
        Exit::Success
    })
}

fn print_no_change(arguments: &Arguments, project: &Project) -> Result<()> {
    let result = RenderResult {
        changed: false,
        generation: project.lock.as_ref().map_or(0, |lock| lock.generation),
        output_dir: arguments.output_folder(project).display().to_string(),
        need_delivery: &BTreeSet::new(),
        removed: &BTreeSet::new(),
        notes: &[],
        summary: None,
        diff: None,
    };
    let bundle_count = project.cluster.nodes_and_pool_templates().count();
    result.print(arguments, &project.cluster, bundle_count)
}

/// The state of one render, which its steps build up in memory.
struct Render<'a> {
    arguments: &'a Arguments,
    project: &'a Project,
    output_folder: PathBuf,
    /// The new lock file. `project.lock` is the previous one.
    lock: LockFile,
    /// `None` with `--no-secrets`. Such a render also leaves the lock file and the journal untouched.
    secrets: Option<Secrets>,
    downloads: Downloads,
    journal: Journal,
    /// What an earlier render did not get to print, because it was killed.
    interrupted_report: Option<PendingReport>,
    /// What this render will print.
    report: PendingReport,
    /// Whether the report has a note that the next render must give too, even if nothing changes.
    has_note_to_repeat: bool,
}

impl<'a> Render<'a> {
    /// Checks the cluster file against the lock file, and loads the secrets.
    fn start(arguments: &'a Arguments, project: &'a Project) -> Result<Self> {
        let mut report = PendingReport::default();
        let mut lock = project.lock_or_new();
        lock.check_locked_settings(&project.cluster, &project.lock_path)?;
        lock.update_nodes(&project.cluster, &mut report.notes);

        let output_folder = arguments.output_folder(project);
        let mut render = Self {
            arguments,
            project,
            journal: Journal::new(&project.lock_path, &output_folder),
            output_folder,
            lock,
            secrets: None,
            downloads: project.downloads(if arguments.refetch {
                Fetch::Always
            } else {
                Fetch::IfNeeded
            }),
            interrupted_report: None,
            report,
            has_note_to_repeat: false,
        };
        if !arguments.no_secrets {
            render.interrupted_report = render.journal.read()?;
            render.load_secrets()?;
        }
        Ok(render)
    }

    /// Loads the secrets, and creates those that are missing.
    fn load_secrets(&mut self) -> Result<()> {
        let project = self.project;
        let mut secrets = Secrets::open(&project.secrets_folder, &project.cluster, project.lock.as_ref())?;
        self.lock.authorities = secrets.fingerprints.clone();
        secrets.load_node_certificates(&project.cluster, &self.lock)?;
        secrets.update_node_certificates(&project.cluster, &mut self.lock, &mut self.report.notes)?;
        if let Some(note) = expiry_note(&secrets) {
            self.add_note(note);
            self.has_note_to_repeat = true;
        }

        let created_by_interrupted_render = self
            .interrupted_report
            .as_ref()
            .is_some_and(|report| report.secrets_are_new);
        self.report.secrets_are_new = secrets.store.is_new() || created_by_interrupted_render;
        if self.is_first_render() && !self.report.secrets_are_new {
            self.add_note(format!(
                "These secrets have been used before, but {} is missing. So this render chooses again which control \
                 plane runs `kubeadm init`, and which members start etcd. If any node has been set up, restore the \
                 lock file and render again before you deliver a bundle.",
                project.lock_path.display()
            ));
        }
        self.secrets = Some(secrets);
        Ok(())
    }

    /// Renders the bundles, and records them in the new lock file. This includes every node, even with `--node`.
    fn render_all_bundles(&mut self) -> Result<Vec<Bundle>> {
        let project = self.project;
        let credentials = Credentials::new(self.secrets.as_ref(), &project.cluster, &project.folder)?;
        let input_reader = InputReader {
            cluster: &project.cluster,
            folder: &project.folder,
            reads_private_files: self.secrets.is_some(),
        };
        let inputs = input_reader.read(&mut self.downloads)?;
        self.lock.downloads = self.downloads.pins.clone();
        let mut bundles = render_bundles(&project.cluster, &self.lock, &credentials, &inputs)?;

        self.warn_of_changes_that_nodes_refuse(&bundles);
        self.lock
            .record_immutable_settings(bundles.iter().map(|bundle| &bundle.manifest.plan));
        if self.secrets.is_some() {
            let digests = parallel::map(&bundles, parallel::thread_count(), |bundle| {
                Ok((bundle.node_name().clone(), bundle.digest()?))
            })?;
            let changed_nodes = self.lock.record_bundle_digests(digests);
            self.report.need_delivery.extend(changed_nodes);
        }
        // A bundle's generation is its version number, which rises whenever the bundle changes.
        for bundle in &mut bundles {
            bundle.manifest.generation = self.lock.generation_of(bundle.node_name());
        }
        Ok(bundles)
    }

    /// Adds a note for each changed setting that will make a joined node refuse its new bundle.
    fn warn_of_changes_that_nodes_refuse(&mut self, bundles: &[Bundle]) {
        let Some(previous_lock) = &self.project.lock else {
            return;
        };
        for change in previous_lock.refused_changes(bundles.iter().map(|bundle| &bundle.manifest.plan)) {
            self.add_note(format!("{}. {}", change.problem, change.advice));
        }
        if !previous_lock.has_immutable_settings() {
            self.add_note(
                "The lock file does not record the previous render's version, CNI and etcd settings, so this render \
                 cannot warn if they changed. Each joined node still checks its new bundle.",
            );
        }
    }

    /// Returns whether an earlier render was interrupted. If so, deletes the files that it left behind, except with
    /// `--diff`.
    fn clean_up_after_interruption(&self) -> Result<bool> {
        let mut leftovers = Leftovers::find_in_output(&self.output_folder)?;
        if self.secrets.is_some() {
            leftovers.add_from_project_folder(self.project, &self.journal)?;
        }
        let was_interrupted = self.interrupted_report.is_some() || !leftovers.is_empty();
        if was_interrupted && !self.arguments.diff {
            if let Some(secrets) = &self.secrets {
                secrets.store.rename_recovered_files()?;
            }
            leftovers.remove()?;
        }
        Ok(was_interrupted)
    }

    /// Builds the archives, the cloud-init seeds and the Ansible inventory, and finds the files of the output folder
    /// that have to change.
    fn compare_with_output(&mut self, bundles: Vec<Bundle>) -> Result<OutputUpdate> {
        let cluster = &self.project.cluster;
        let mut update = OutputUpdate::new(self.output_folder.clone(), cluster.name.clone());
        let remove_obsolete = self.arguments.nodes.includes_all();
        update.check_obsolete_bundles(cluster, remove_obsolete)?;

        let builder = ArtifactBuilder::new(cluster)?;
        let node_updates = progress::map_in_parallel("archives", bundles, |bundle| {
            let (artifacts, seed_problem) = builder.build_for_node(bundle)?;
            let mut node_update = OutputUpdate::new(self.output_folder.clone(), cluster.name.clone());
            node_update.add_bundle(bundle)?;
            node_update.add_node_artifacts(bundle.node_name(), artifacts)?;
            Ok((
                node_update,
                seed_problem.map(|problem| (bundle.node_name().clone(), problem)),
            ))
        })?;
        let mut seed_problems = Vec::new();
        for (node_update, seed_problem) in node_updates {
            update.append(node_update);
            seed_problems.extend(seed_problem);
        }
        update.add_artifact(builder.build_inventory(&self.project.folder)?)?;
        update.add_artifact(builder.build_cilium_values()?)?;

        let cilium_values = self.output_folder.join(CILIUM_VALUES_FILE);
        if update.writes(&cilium_values) {
            self.add_note(cilium::install_note(&cilium_values));
        }
        if !update.is_empty() {
            self.report.notes.extend(seed_notes(&seed_problems));
        }
        if self.is_first_render() {
            self.add_first_render_notes();
        }
        self.has_note_to_repeat |= !update.notes.is_empty();
        self.report.notes.append(&mut update.notes);
        self.report.need_delivery.extend(update.outdated_nodes.iter().cloned());
        self.report.removed.extend(update.removed_nodes.iter().cloned());
        Ok(update)
    }

    fn add_first_render_notes(&mut self) {
        let project = self.project;
        if let Some(note) = project.cluster.etcd_package_note() {
            self.add_note(note);
        }
        if self.secrets.is_some() && has_example_addresses(&project.cluster) {
            self.add_note(format!(
                "The nodes still have the example addresses from `joinwright init`, and the lock file keeps the API \
                 endpoint from changing. {}",
                start_over_advice(&project.lock_path)
            ));
        }
    }

    /// Merges the unprinted report of an interrupted render into this render's report.
    fn add_interrupted_report(&mut self) {
        if let Some(interrupted) = self.interrupted_report.take() {
            let changes_lock_file = self.changes_lock_file();
            self.report
                .add_interrupted(interrupted, &self.project.cluster, changes_lock_file);
        }
    }

    /// Writes the journal, the secrets, the lock file and the output folder.
    ///
    /// The order ensures that after a crash, neither the lock file nor a bundle refers to a lost secret.
    fn write(&mut self, update: &OutputUpdate) -> Result<()> {
        let project = self.project;
        update.check_no_keys_are_lost()?;

        let mut batch = Batch::default();
        let changes_lock_file = self.changes_lock_file();
        if let Some(secrets) = &self.secrets {
            self.journal.add_to_batch(&self.report, changes_lock_file, &mut batch)?;
            secrets.store.tighten_permissions()?;
            secrets.store.add_to_batch(&mut batch)?;
            self.downloads.add_to_batch(&mut batch)?;
        }
        if changes_lock_file {
            batch.write(&project.lock_path, self.lock.to_text()?.as_bytes(), FileMode::PUBLIC)?;
            // The lock file must be on disk before any bundle is.
            batch.add_sync_barrier();
        }
        update.add_to_batch(&mut batch)?;
        batch.commit()?;
        update.remove_empty_folders();

        if self.secrets.is_some() && (self.is_first_render() || self.report.secrets_are_new) {
            self.add_note(format!(
                "Commit {}. Back up {}, which git ignores: without it, no node can be added.",
                project.lock_path.display(),
                project.secrets_folder.display()
            ));
        }
        Ok(())
    }

    /// Works out which settings change, and on which nodes.
    fn summarise(&self, update: &OutputUpdate) -> Result<ChangeSummary> {
        let project = self.project;
        let mut summary = summarise(update, &project.cluster, project.lock.as_ref())?;
        // The lock file changes with almost every edit, so it is listed only if the summary would otherwise be empty.
        if summary.is_empty() && self.changes_lock_file() {
            summary.add_shared_file(project.lock_path.display().to_string());
        }
        Ok(summary)
    }

    fn is_first_render(&self) -> bool {
        self.project.lock.is_none()
    }

    /// Whether this render has to write the lock file.
    fn changes_lock_file(&self) -> bool {
        self.secrets.is_some() && self.project.lock.as_ref() != Some(&self.lock)
    }

    fn changes_secrets(&self) -> bool {
        self.secrets.as_ref().is_some_and(|secrets| secrets.store.has_changes())
    }

    fn add_note(&mut self, note: impl Into<String>) {
        self.report.notes.push(note.into());
    }
}
