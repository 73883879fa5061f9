//! Reads which swap is in use, and what turns swap on at the next boot.

use std::fmt;

use joinwright_model::text_file::{FileLocation, TextFile};

use super::{FactResult, Facts};
use crate::host::files;
use crate::host::mounts::FSTAB;
use crate::host::systemd::{self, Unit};

/// Services that set up swap themselves, without swap.target.
const SWAP_SERVICES: [&str; 3] = ["dphys-swapfile.service", "zram-config.service", "zramswap.service"];

/// The host's swap, at present and after the next boot.
#[derive(Default)]
pub struct Swap {
    pub active: Vec<SwapArea>,
    pub enabled_at_boot: Vec<SwapSource>,
}

/// A swap device or file that is in use.
pub struct SwapArea {
    pub path: String,
    pub used_bytes: u64,
}

/// Something that turns swap on at boot.
#[derive(Debug, PartialEq, Eq)]
pub enum SwapSource {
    /// A line of /etc/fstab.
    Fstab { location: FileLocation, device: String },
    /// A systemd unit, and the file that defines it.
    Unit { name: String, file: String },
}

impl fmt::Display for SwapSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fstab { location, device } => write!(formatter, "{location} turns on {device} at boot"),
            Self::Unit { name, file } => write!(formatter, "{name} ({file}) turns swap on at boot"),
        }
    }
}

impl SwapSource {
    fn from_unit(unit: &Unit) -> Self {
        // A generated unit is defined by the file from which it was generated.
        let file = if unit.source_path.is_empty() {
            unit.files.first().cloned().unwrap_or_default()
        } else {
            unit.source_path.clone()
        };
        Self::Unit {
            name: unit.name.clone(),
            file,
        }
    }
}

pub fn read_swap(facts: &Facts) -> FactResult<Swap> {
    let units = facts.units()?;
    let proc_swaps = files::read_text("/proc/swaps")?.unwrap_or_default();
    let active = proc_swaps.text.lines().filter_map(parse_swap_area).collect();

    let mut enabled_at_boot = Vec::new();
    if !units.is_in_state("swap.target", Unit::is_masked) {
        // fstab itself is read, because it may have changed since systemd generated units from it.
        enabled_at_boot.extend(find_swap_in_fstab(&files::read_text(FSTAB)?.unwrap_or_default()));
        if let Some(swap_target) = units.get("swap.target") {
            enabled_at_boot.extend(read_swap_units(swap_target)?);
        }
    }
    for name in SWAP_SERVICES {
        if let Some(unit) = units.get(name)
            && unit.is_enabled()
        {
            enabled_at_boot.push(SwapSource::from_unit(unit));
        }
    }
    Ok(Swap {
        active,
        enabled_at_boot,
    })
}

/// Returns the lines of an fstab that turn swap on at boot.
pub fn find_swap_in_fstab(fstab: &TextFile) -> Vec<SwapSource> {
    let mut sources = Vec::new();
    for (location, line) in fstab.content_lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [device, _mount_point, "swap", rest @ ..] = fields.as_slice() else {
            continue;
        };
        let options = rest.first().copied().unwrap_or_default();
        if !options.split(',').any(|option| option == "noauto") {
            sources.push(SwapSource::Fstab {
                location,
                device: device.to_string(),
            });
        }
    }
    sources
}

/// Reads the .swap units that swap.target pulls in, except those that were generated from fstab.
fn read_swap_units(swap_target: &Unit) -> FactResult<Vec<SwapSource>> {
    let pulled_in = swap_target.dependencies.iter().map(String::as_str);
    let names: Vec<_> = pulled_in.filter(|name| name.ends_with(".swap")).collect();
    Ok(systemd::show_units(&names)?
        .iter()
        .filter(|unit| unit.load_state == "loaded" && unit.source_path != FSTAB)
        .map(SwapSource::from_unit)
        .collect())
}

/// Parses a line of /proc/swaps. Returns `None` for its heading.
fn parse_swap_area(line: &str) -> Option<SwapArea> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [path, _type, _size, used_kib, ..] = fields.as_slice() else {
        return None;
    };
    Some(SwapArea {
        // The kernel writes a space in a path as an octal escape.
        path: path.replace("\\040", " "),
        used_bytes: used_kib.parse::<u64>().ok()? * 1024,
    })
}
