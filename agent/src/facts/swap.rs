//! Swap in use, and what brings it back at boot.

use std::fmt;

use joinwright_model::text_file::{Place, TextFile};

use super::{Fact, Facts};
use crate::host::files;
use crate::host::mounts::FSTAB;
use crate::host::systemd;
use crate::host::systemd::Unit;

#[derive(Default)]
pub struct Swap {
    pub active: Vec<Area>,
    pub at_boot: Vec<Source>,
}

pub struct Area {
    pub path: String,
    pub used_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Fstab { place: Place, device: String },
    Unit { name: String, file: String },
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fstab { place, device } => write!(formatter, "{place} turns on {device} at boot"),
            Self::Unit { name, file } => write!(formatter, "{name} ({file}) turns swap on at boot"),
        }
    }
}

pub fn in_fstab(fstab: &TextFile) -> Vec<Source> {
    let entry = |(place, line): (Place, &str)| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let automatic = fields
            .get(3)
            .is_none_or(|options| options.split(',').all(|option| option != "noauto"));
        (fields.get(2) == Some(&"swap") && automatic).then(|| Source::Fstab {
            place,
            device: fields[0].to_owned(),
        })
    };
    fstab.statements().filter_map(entry).collect()
}

fn area(line: &str) -> Option<Area> {
    let fields: Vec<_> = line.split_whitespace().collect();
    Some(Area {
        used_bytes: fields.get(3)?.parse::<u64>().ok()? * 1024,
        path: fields[0].replace("\\040", " "),
    })
}

pub fn swap(facts: &Facts) -> Fact<Swap> {
    let units = facts.units()?;
    let active = files::text("/proc/swaps")?
        .unwrap_or_default()
        .text
        .lines()
        .filter_map(area)
        .collect();
    let source = |unit: &Unit| {
        let file = Some(&unit.source)
            .filter(|source| !source.is_empty())
            .or(unit.files.first());
        Source::Unit {
            name: unit.name.clone(),
            file: file.cloned().unwrap_or_default(),
        }
    };
    let mut at_boot = Vec::new();
    if !units.is("swap.target", Unit::is_masked) {
        // The file is fresher than the units that were generated from it.
        at_boot.extend(in_fstab(&files::text(FSTAB)?.unwrap_or_default()));
        let pulled_in = units.get("swap.target").into_iter().flat_map(|target| &target.pulls_in);
        let names: Vec<_> = pulled_in
            .map(String::as_str)
            .filter(|name| name.ends_with(".swap"))
            .collect();
        let others = systemd::units(&names)?;
        at_boot.extend(
            others
                .iter()
                .filter(|unit| unit.load_state == "loaded" && unit.source != FSTAB)
                .map(source),
        );
    }
    let services = ["dphys-swapfile.service", "zram-config.service", "zramswap.service"];
    at_boot.extend(
        services
            .iter()
            .filter_map(|name| units.get(name))
            .filter(|unit| unit.is_enabled())
            .map(source),
    );
    Ok(Swap { active, at_boot })
}
