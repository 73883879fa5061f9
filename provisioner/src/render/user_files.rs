//! Adds the cluster file's `files` and the Kubernetes manifests to a node's bundle.

use anyhow::Result;
use joinwright_common::exit::bad_input;
use joinwright_model::bundle::{FileKind, Owner};
use joinwright_model::plan::Plan;

use super::bundle::BundleFiles;
use super::credentials::PLACEHOLDER;
use crate::inputs::InputFile;

/// Adds those of `inputs` that are for this node. Call it last, so that it sees which paths are taken.
pub fn render(plan: &Plan, inputs: &[InputFile], uses_placeholders: bool, files: &mut BundleFiles) -> Result<()> {
    for input in inputs.iter().filter(|input| input.is_for(&plan.node.roles)) {
        if let Some(taken) = files.find_overlapping(&input.path) {
            return Err(bad_input(format!(
                "`files` cannot have {}, because joinwright renders {taken} for {}. Choose another path.",
                input.path, plan.node.name
            )));
        }
        let (kind, content) = match input.is_secret {
            false => (FileKind::Custom, input.content.as_slice()),
            true if uses_placeholders => (FileKind::CustomSecret, PLACEHOLDER.as_bytes()),
            true => (FileKind::CustomSecret, input.content.as_slice()),
        };
        files.add(input.path.as_str(), kind, input.mode, Owner::Root, content)?;
    }
    Ok(())
}
