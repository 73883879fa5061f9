//! `joinwright validate`: reports every error and warning in a cluster file, and compares it with its lock file.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{OutputArgs, with_schema_version};
use joinwright_model::pluralise;
use serde_json::json;

use crate::config::Cluster;
use crate::inputs::InputReader;
use crate::plan::Planner;
use crate::state::lock::{LockFile, RefusedChange, start_over_advice};
use crate::state::project::{check_for_misnamed_lock, read_cluster_file, resolve_regular_file};
use crate::yaml::{self, Content, Location, Problems, Value};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster file
    file: PathBuf,
    /// Exit with 1 on warnings
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

pub fn run(Arguments { file, strict, output }: &Arguments) -> Result<Exit> {
    let bytes = read_cluster_file(file)?;
    let (mut cluster, mut problems) = Cluster::read(&bytes);
    if let Some(cluster) = &cluster {
        // A `Cluster` has no line numbers, so the cluster file is parsed again to find them.
        let document = LazyCell::new(|| {
            let text = yaml::decode_utf8_or_utf16(&bytes).ok()?;
            yaml::parse(&text, &mut Problems::default())
        });
        let locate = |key: &str| match &*document {
            Some(document) => locate_key(document, key),
            None => Location::at_line(1),
        };
        // A pipe has no folder, and so neither a lock file nor files beside it.
        if let Some(file) = resolve_regular_file(file) {
            compare_with_lock(cluster, &file, locate, &mut problems)?;
            check_inputs(cluster, &file, locate, &mut problems)?;
        }
    }
    if !problems.errors.is_empty() {
        cluster = None;
    }

    let name = file.display().to_string();
    let json =
        json!({"file": name, "valid": cluster.is_some(), "errors": problems.errors, "warnings": problems.warnings});
    output.print_result(&with_schema_version(json), || {
        problems.describe(&name) + &summary_line(&name, cluster.as_ref(), &problems)
    })?;

    if cluster.is_none() {
        Ok(Exit::BadInput)
    } else if *strict && !problems.warnings.is_empty() {
        Ok(Exit::Failed)
    } else {
        Ok(Exit::Success)
    }
}

/// The last line of the output. `cluster` is `None` if the cluster file has errors.
fn summary_line(file_name: &str, cluster: Option<&Cluster>, problems: &Problems) -> String {
    let warnings = pluralise(problems.warnings.len(), "warning");
    match cluster {
        Some(cluster) => {
            let mut nodes = pluralise(cluster.nodes.len(), "node");
            if !cluster.pools.is_empty() {
                nodes += &format!(", {}", pluralise(cluster.pools.len(), "pool"));
            }
            format!(
                "{file_name} is valid: {nodes}, {} etcd, {warnings}\n",
                cluster.etcd.mode()
            )
        }
        None => {
            let errors = pluralise(problems.errors.len(), "error");
            format!("{file_name} has {errors} and {warnings}\n")
        }
    }
}

/// Adds the errors and warnings that `render` would give because of the lock file.
fn compare_with_lock(
    cluster: &Cluster,
    file: &Path,
    locate: impl Fn(&str) -> Location,
    problems: &mut Problems,
) -> Result<()> {
    let lock_path = file.with_extension("lock");
    // A cluster file whose own name ends in .lock cannot have a lock file.
    if lock_path == file {
        return Ok(());
    }

    let Some(lock) = LockFile::read(&lock_path)? else {
        if let Err(error) = check_for_misnamed_lock(&lock_path, cluster) {
            let problem = "this cluster has a lock file under another name";
            problems.add_error(&locate("name"), problem, error.to_string());
        }
        return Ok(());
    };
    for changed_setting in lock.changed_locked_settings(cluster) {
        let advice = format!("Undo the edit. {}", start_over_advice(&lock_path));
        problems.add_error(&locate(changed_setting.key), changed_setting.message, advice);
    }
    if !problems.errors.is_empty() {
        return Ok(());
    }

    // A node's plan is its settings. Only those that cannot change after a join are compared, so no CA hash is needed.
    let no_ca_hash = String::new();
    let planner = Planner::new(cluster, &lock, no_ca_hash);
    let plans = cluster
        .nodes_and_pool_templates()
        .map(|node| planner.plan(node))
        .collect::<Result<Vec<_>>>()?;
    for RefusedChange { key, problem, advice } in lock.refused_changes(plans.iter()) {
        problems.add_warning(&locate(key), problem, advice);
    }
    Ok(())
}

/// Adds the problems of the local files and manifests. No URL is fetched, and no private file is read.
fn check_inputs(
    cluster: &Cluster,
    file: &Path,
    locate: impl Fn(&str) -> Location,
    problems: &mut Problems,
) -> Result<()> {
    let reader = InputReader {
        cluster,
        folder: file.parent().unwrap_or(Path::new("")),
        reads_private_files: false,
    };
    for problem in reader.check_local()? {
        problems.add_invalid(&locate(&problem.key), problem.invalid);
    }
    Ok(())
}

/// Finds a key such as `network.podSubnet` or `addons[1]` in the document, or else the nearest section that encloses it.
fn locate_key(document: &Value, key: &str) -> Location {
    let mut value = document;
    let mut location = Location::at_line(document.line);
    for part in key.split(['.', '[', ']']).filter(|part| !part.is_empty()) {
        match (&value.content, part.parse::<usize>()) {
            (Content::Map(entries), Err(_)) => {
                let Some(entry) = entries.iter().find(|entry| *entry.key == *part) else {
                    break;
                };
                location = entry.location(&location);
                value = &entry.value;
            }
            (Content::List(items), Ok(index)) if index < items.len() => {
                value = &items[index];
                location = location.item(index, value.line, value.text());
            }
            // A single value may stand in place of a list.
            _ => {}
        }
    }
    location
}
