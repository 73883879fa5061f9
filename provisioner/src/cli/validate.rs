use std::path::{Path, PathBuf};

use anyhow::Result;
use joinwright_common::exit::Exit;
use joinwright_common::output::{Output, versioned};
use joinwright_model::count;
use serde_json::json;

use crate::config::Cluster;
use crate::plan::Planner;
use crate::state::lock::{Lock, RefusedChange, start_over};
use crate::state::project::{read_cluster_file, real_file, refuse_stray_lock};
use crate::yaml;
use crate::yaml::{Content, Place, Problems, Value};

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster file
    file: PathBuf,
    /// Exit with 1 on warnings
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    pub output: Output,
}

/// The line of a dotted key, or of the nearest section above it that the file has.
fn line_of(root: &Value, key: &str) -> Place {
    let (mut value, mut place) = (root, Place::line(root.line));
    for part in key.split('.') {
        let Content::Map(entries) = &value.content else { break };
        let Some(entry) = entries.iter().find(|entry| *entry.key == *part) else {
            break;
        };
        place = entry.place(&place);
        value = &entry.value;
    }
    place
}

/// What `render` would refuse, or warn of.
fn compare_with_the_lock(cluster: &Cluster, file: &Path, bytes: &[u8], problems: &mut Problems) -> Result<()> {
    let lock_path = real_file(file).map(|real| real.with_extension("lock"));
    let Some(lock_path) = lock_path.filter(|lock_path| lock_path != file) else {
        return Ok(());
    };
    let root = yaml::decode(bytes)
        .ok()
        .and_then(|text| yaml::parse(&text, &mut Problems::default()));
    let place = |key| root.as_ref().map_or(Place::line(1), |root| line_of(root, key));
    let Some(lock) = Lock::read(&lock_path)? else {
        if let Err(error) = refuse_stray_lock(&lock_path, cluster) {
            problems.error(
                &place("name"),
                "this cluster has a lock under another name",
                error.to_string(),
            );
        }
        return Ok(());
    };
    for (key, contradiction) in lock.contradictions(cluster) {
        problems.error(
            &place(key),
            contradiction,
            format!("Undo the edit. {}", start_over(&lock_path.display())),
        );
    }
    if problems.errors.is_empty() {
        let planner = Planner::new(cluster, &lock, String::new());
        let plans = (0..cluster.nodes.len())
            .map(|index| planner.plan(index))
            .collect::<Result<Vec<_>>>()?;
        for RefusedChange { key, problem, advice } in lock.refused_changes(plans.iter()) {
            problems.warn(&place(key), problem, advice);
        }
    }
    Ok(())
}

pub fn run(Arguments { file, strict, output }: &Arguments) -> Result<Exit> {
    let bytes = read_cluster_file(file)?;
    let (cluster, mut problems) = Cluster::read(&bytes);
    if let Some(cluster) = &cluster {
        compare_with_the_lock(cluster, file, &bytes, &mut problems)?;
    }
    let cluster = cluster.filter(|_| problems.errors.is_empty());
    let (name, warnings) = (file.display().to_string(), count(problems.warnings.len(), "warning"));
    let verdict = match &cluster {
        Some(cluster) => format!(
            "{name} is valid: {}, {} etcd, {warnings}\n",
            count(cluster.nodes.len(), "node"),
            cluster.etcd.mode()
        ),
        None => format!("{name} has {} and {warnings}\n", count(problems.errors.len(), "error")),
    };
    let result =
        json!({"file": name, "valid": cluster.is_some(), "errors": problems.errors, "warnings": problems.warnings});
    output.result(&versioned(result), || problems.describe(&name) + &verdict)?;
    Ok(match cluster {
        None => Exit::BadInput,
        Some(_) if *strict && !problems.warnings.is_empty() => Exit::Failed,
        Some(_) => Exit::Fine,
    })
}
