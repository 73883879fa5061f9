//! Plans to turn swap off, both now and for later boots, unless the kubelet accepts swap.

use joinwright_model::bundle::FileKind;

use crate::apply::change::Change;
use crate::apply::change_set::ChangeSet;
use crate::facts::swap::{Swap, SwapSource};
use crate::facts::{FactResult, Facts};
use crate::host::file_state::FileState;
use crate::host::files;
use crate::host::mounts::FSTAB;

/// The mount options are the fourth field of a line in fstab.
const OPTIONS_FIELD: usize = 4;
/// `swapoff` runs only if the available memory is more than this many times what is swapped out.
const MEMORY_SAFETY_FACTOR: u64 = 2;
const BYTES_PER_MIB: u64 = 1 << 20;

/// Plans to turn swap off, unless the bundle or the kubelet's config has `failSwapOn: false`.
pub fn plan(facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    let is_allowed_by_bundle = facts
        .expected
        .plan_from_bundle()
        .is_some_and(|plan| !plan.kubernetes.kubelet.fail_swap_on);
    if is_allowed_by_bundle || !facts.kubelet_config()?.settings.fail_swap_on {
        return Ok(());
    }

    let swap = facts.swap()?;
    plan_off_at_boot(swap, change_set)?;
    plan_swapoff(swap, facts, change_set)
}

/// Plans to mask the swap units, and to add `noauto` to the swap lines in fstab.
fn plan_off_at_boot(swap: &Swap, change_set: &mut ChangeSet) -> FactResult<()> {
    let mut fstab_line_numbers = Vec::new();
    for source in &swap.enabled_at_boot {
        match source {
            SwapSource::Fstab { location, .. } => fstab_line_numbers.push(location.line),
            SwapSource::Unit { name, .. } => {
                let mask = FileState::Link {
                    target: "/dev/null".into(),
                };
                change_set.plan_file(&format!("/etc/systemd/system/{name}"), FileKind::Config, mask)?;
            }
        }
    }

    let path = files::resolve_symlink(FSTAB);
    let fstab = FileState::read(&path)?;
    if let Some(content) = fstab.content() {
        let new_content = add_noauto(content, &fstab_line_numbers);
        change_set.plan_file(&path, FileKind::Config, fstab.with_content(new_content))?;
    }
    Ok(())
}

/// Plans `swapoff` for the active areas, if what is swapped out fits into memory with room to spare.
fn plan_swapoff(swap: &Swap, facts: &Facts, change_set: &mut ChangeSet) -> FactResult<()> {
    let used_bytes: u64 = swap.active.iter().map(|area| area.used_bytes).sum();
    let fits_in_memory =
        used_bytes == 0 || used_bytes.saturating_mul(MEMORY_SAFETY_FACTOR) < facts.resources()?.available_memory;
    if !fits_in_memory {
        change_set.notes.push(format!(
            "Swap stays on until the next boot: there is too little free memory for the {} MiB that are swapped out.",
            used_bytes / BYTES_PER_MIB
        ));
        return Ok(());
    }

    for area in &swap.active {
        change_set.changes.push(Change::Swap {
            path: area.path.clone(),
            on: false,
        });
    }
    Ok(())
}

/// Adds the option `noauto` to the given lines of fstab, which are counted from 1. All other bytes stay as they are.
///
/// Commenting a line out would not do, because systemd would then find a swap partition by its type and turn it on.
fn add_noauto(fstab: &[u8], line_numbers: &[usize]) -> Vec<u8> {
    let mut edited = Vec::new();
    for (line, number) in fstab.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        if line_numbers.contains(&number) {
            edited.extend(add_noauto_to_line(line));
        } else {
            edited.extend(line);
        }
    }
    edited
}

/// Appends `noauto` to the line's options, or as a new field if it has no options.
fn add_noauto_to_line(line: &[u8]) -> Vec<u8> {
    let is_blank = |index: usize| line.get(index).is_none_or(u8::is_ascii_whitespace);
    let field_ends: Vec<_> = (1..=line.len())
        .filter(|&index| !is_blank(index - 1) && is_blank(index))
        .take(OPTIONS_FIELD)
        .collect();
    let Some(&insert_at) = field_ends.last() else {
        return line.to_vec();
    };

    let has_options = field_ends.len() == OPTIONS_FIELD;
    let addition = if has_options { ",noauto" } else { " noauto" };
    [&line[..insert_at], addition.as_bytes(), &line[insert_at..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::worker;
    use crate::facts::host::Resources;
    use crate::facts::kubelet::KubeletConfig;
    use crate::facts::swap::SwapArea;

    /// Returns what is planned for a host that has 1 GiB of available memory, and `used_mib` in swap.
    fn plan_with_used_swap(used_mib: u64) -> String {
        let areas = Swap {
            active: vec![SwapArea {
                path: "/swap.img".into(),
                used_bytes: used_mib * BYTES_PER_MIB,
            }],
            enabled_at_boot: vec![],
        };
        let resources = Resources {
            cpus: 2,
            total_memory: 4 << 30,
            available_memory: 1 << 30,
        };
        let facts = given!(worker(); swap = areas, resources = resources, kubelet_config = KubeletConfig::default());

        let mut change_set = ChangeSet::default();
        plan(&facts, &mut change_set).unwrap();
        change_set.summary()
    }

    #[test]
    fn swap_lines_in_fstab_get_noauto() {
        let fstab = b"/a none swap sw 0 0\n/b / ext4 defaults\n /c\tnone\tswap\r\n";
        assert_eq!(
            add_noauto(fstab, &[1, 3]),
            b"/a none swap sw,noauto 0 0\n/b / ext4 defaults\n /c\tnone\tswap noauto\r\n"
        );
    }

    #[test]
    fn swap_is_turned_off_only_if_memory_has_room() {
        assert_eq!(plan_with_used_swap(100), "turn off the swap area /swap.img");
        assert!(plan_with_used_swap(900).starts_with("Swap stays on until the next boot"));
    }
}
