//! The changes that make the host's own settings agree with the bundle. What is not safe to mend gets a note.

mod containerd;
mod sysctl;

use anyhow::{Result, anyhow};
use joinwright_model::bundle::Kind;

use super::guard::Standing;
use super::{Change, Options, Work};
use crate::facts::kernel::ModuleState;
use crate::facts::swap::Source;
use crate::facts::{Fact, Facts};
use crate::host::entry::Entry;
use crate::host::files;
use crate::host::mounts::FSTAB;

/// Sorts after the files that images and installers leave there.
const CLOUD_INIT_PIN: &str = "/etc/cloud/cloud.cfg.d/zz-joinwright.cfg";
const MARK: &str = "# Turned off by joinwright: ";

pub fn plan(facts: &Facts, standing: &Standing, options: Options, work: &mut Work) -> Result<()> {
    let mut mend_all = || -> Fact<()> {
        name(facts, work)?;
        if facts.expected.roles.runs_kubelet() {
            modules(facts, work)?;
            sysctl::plan(facts, work)?;
            swap(facts, work)?;
            containerd::plan(facts, standing.kubeconfig.is_none() || options.restart_runtime, work)?;
        }
        Ok(())
    };
    mend_all().map_err(|unread| anyhow!("{}. Nothing was changed.", unread.reason))
}

/// Every other byte stays, in whatever encoding it is.
fn commented_out(content: &[u8], numbers: &[usize]) -> Vec<u8> {
    let lines = content.split_inclusive(|byte| *byte == b'\n').zip(1..);
    lines
        .flat_map(|(line, number)| {
            [
                if numbers.contains(&number) {
                    MARK.as_bytes()
                } else {
                    b""
                },
                line,
            ]
        })
        .flatten()
        .copied()
        .collect()
}

/// With the line commented out, systemd would find a swap partition by its type, and turn it on by itself.
fn with_noauto(fstab: &[u8], numbers: &[usize]) -> Vec<u8> {
    let edit = |(line, number): (&[u8], usize)| {
        let is_blank = |at: usize| line.get(at).is_none_or(u8::is_ascii_whitespace);
        let ends: Vec<_> = (1..=line.len())
            .filter(|at| !is_blank(at - 1) && is_blank(*at))
            .take(4)
            .collect();
        match ends.last().filter(|_| numbers.contains(&number)) {
            Some(&end) => [
                &line[..end],
                if ends.len() == 4 { b"," } else { b" " },
                b"noauto",
                &line[end..],
            ]
            .concat(),
            None => line.to_vec(),
        }
    };
    fstab
        .split_inclusive(|byte| *byte == b'\n')
        .zip(1..)
        .flat_map(edit)
        .collect()
}

fn name(facts: &Facts, work: &mut Work) -> Fact<()> {
    let (old, new) = (facts.host_name()?.live.clone(), facts.expected.name.clone());
    if old != new {
        work.changes.push(Change::HostName { old, new });
    }
    if facts.cloud_init()?.as_ref().is_some_and(|cloud| !cloud.preserves_name) {
        work.put(
            CLOUD_INIT_PIN,
            Kind::Config,
            Entry::public("# Written by joinwright.\npreserve_hostname: true\n"),
        )?;
    }
    Ok(())
}

fn modules(facts: &Facts, work: &mut Work) -> Fact<()> {
    for module in facts.modules()? {
        match (module.state, &module.blocked) {
            (ModuleState::Loadable, None) => work.changes.push(Change::LoadModule(module.name)),
            (ModuleState::Loadable | ModuleState::Loaded, Some(place)) => {
                work.notes
                    .push(format!("{place} blocks the module {}. Remove that rule.", module.name));
            }
            (ModuleState::Missing, _) => work
                .notes
                .push(format!("The running kernel has no module {}.", module.name)),
            _ => {}
        }
    }
    Ok(())
}

fn swap(facts: &Facts, work: &mut Work) -> Fact<()> {
    let allowed_by_plan = facts
        .expected
        .plan()
        .is_some_and(|plan| !plan.kubernetes.kubelet.fail_swap_on);
    if allowed_by_plan || !facts.kubelet()?.settings.fail_swap_on {
        return Ok(());
    }
    let (swap, mut lines) = (facts.swap()?, Vec::new());
    for source in &swap.at_boot {
        match source {
            Source::Fstab { place, .. } => lines.push(place.line),
            Source::Unit { name, .. } => {
                work.put(
                    &format!("/etc/systemd/system/{name}"),
                    Kind::Config,
                    Entry::Link {
                        target: "/dev/null".into(),
                    },
                )?;
            }
        }
    }
    let path = files::real_path(FSTAB);
    let fstab = Entry::read(&path)?;
    if let Some(content) = fstab.content() {
        work.put(&path, Kind::Config, fstab.edited(with_noauto(content, &lines)))?;
    }
    let used: u64 = swap.active.iter().map(|area| area.used_bytes).sum();
    // What is swapped out has to come back into memory, with room to spare.
    if used == 0 || used.saturating_mul(2) < facts.resources()?.available_memory {
        work.changes.extend(swap.active.iter().map(|area| Change::Swap {
            path: area.path.clone(),
            on: false,
        }));
    } else {
        work.notes.push(format!(
            "Swap stays on until the next boot: memory has no room for the {} MiB in it.",
            used >> 20
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::worker;
    use crate::facts::host::Resources;
    use crate::facts::kernel::Module;
    use crate::facts::kubelet::Setup;
    use crate::facts::swap::{Area, Swap};

    fn planned(mend: fn(&Facts, &mut Work) -> Fact<()>, facts: &Facts) -> String {
        let mut work = Work::default();
        mend(facts, &mut work).unwrap();
        joinwright_model::join(
            work.changes.iter().map(ToString::to_string).chain(work.notes.clone()),
            "; ",
        )
    }

    #[test]
    fn other_bytes_stay_as_they_are() {
        assert_eq!(
            commented_out(b"caf\xe9\r\nb\nc", &[2]),
            b"caf\xe9\r\n# Turned off by joinwright: b\nc"
        );
    }

    #[test]
    fn a_swap_line_stays_in_fstab() {
        let edited = with_noauto(b"/a none swap sw 0 0\n/b / ext4 defaults\n /c\tnone\tswap\r\n", &[1, 3]);
        assert_eq!(
            edited,
            b"/a none swap sw,noauto 0 0\n/b / ext4 defaults\n /c\tnone\tswap noauto\r\n"
        );
    }

    #[test]
    fn swap_is_turned_off_only_if_memory_has_room() {
        let using = |mib: u64| {
            let areas = Swap {
                active: vec![Area {
                    path: "/swap.img".into(),
                    used_bytes: mib << 20,
                }],
                at_boot: vec![],
            };
            let resources = Resources {
                cpus: 2,
                memory: 4 << 30,
                available_memory: 1 << 30,
            };
            planned(
                swap,
                &given!(worker(); swap = areas, resources = resources, kubelet = Setup::default()),
            )
        };
        assert_eq!(using(100), "turn the swap on /swap.img off");
        assert!(using(900).starts_with("Swap stays on until the next boot"));
    }

    #[test]
    fn a_blocked_module_is_not_loaded() {
        let module = |name, blocked| Module {
            name,
            state: ModuleState::Loadable,
            loaded_at_boot: None,
            blocked,
        };
        let list = vec![
            module("overlay", None),
            module("vxlan", Some(crate::checks::fixture::place("cis.conf", 3))),
        ];
        let expected = "load the module overlay; cis.conf:3 blocks the module vxlan. Remove that rule.";
        assert_eq!(planned(modules, &given!(worker(); modules = list)), expected);
    }
}
