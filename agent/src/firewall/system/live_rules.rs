//! Reads the firewall rules that are in the kernel: those of nftables, iptables-nft and iptables-legacy.
//!
//! The tables of iptables-nft are nftables tables too, but nft does not show the details of iptables' own matches. So
//! such a table is read with `iptables-save`. nft is only used for the parts that iptables cannot show.

use anyhow::{Context, Result};
use joinwright_model::net::Family;

use super::iptables::{parse_with_ipsets, program_name};
use super::netfilter::{self, KernelTable};
use super::omitted_matches::list_completely;
use crate::firewall::node_port_filter;
use crate::firewall::parse::nft;
use crate::firewall::rules::kube_proxy;
use crate::firewall::rules::ruleset::{Backend, Chain, Hook, Ruleset, Table, TableOrigin};
use crate::host::{exec, files};

const IPTABLES_TABLE_NAMES: &[&str] = &["filter", "mangle", "nat", "raw", "security"];

/// Reads every table that packets pass through.
pub fn read_live_rules() -> Result<Ruleset> {
    let mut kernel_tables = netfilter::list_tables().context("cannot read the firewall's rules")?;
    kernel_tables.retain(|table| !table.is_dormant && table.name != node_port_filter::TABLE);

    let mut tables = Vec::new();
    let mut iptables_nft = IptablesNftTables::default();
    for &family in Family::ALL {
        if has_legacy_tables(family)? {
            let (legacy_tables, _) = run_iptables_save(Backend::IptablesLegacy, family)?;
            tables.extend(legacy_tables);
        }
        if kernel_tables.iter().any(|table| may_be_iptables_table(table, family)) {
            iptables_nft.try_to_read(family);
        }
    }

    for kernel_table in &kernel_tables {
        let Some(iptables_table) = iptables_nft.take(kernel_table) else {
            tables.extend(read_with_nft(kernel_table)?);
            continue;
        };
        if iptables_nft.is_incomplete(kernel_table) {
            // The table has base chains of both nft and iptables, and iptables has shown only its own.
            for mut nft_table in read_with_nft(kernel_table)? {
                detach_duplicate_base_chains(&mut nft_table, &iptables_table);
                tables.push(nft_table);
            }
        }
        tables.push(iptables_table);
    }
    Ok(Ruleset { tables })
}

/// Whether iptables-legacy has any table. This reads /proc, because running the program would load its kernel modules.
pub fn has_legacy_tables(family: Family) -> Result<bool> {
    let path = format!("/proc/thread-self/net/{}_tables_names", nft_family(family));
    Ok(files::read_value(&path)?.is_some_and(|names| !names.is_empty()))
}

fn nft_family(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip",
        Family::V6 => "ip6",
    }
}

fn may_be_iptables_table(table: &KernelTable, family: Family) -> bool {
    table.family == nft_family(family) && IPTABLES_TABLE_NAMES.contains(&table.name.as_str())
}

/// Returns the tables of one backend and family, and the output that they were parsed from.
fn run_iptables_save(backend: Backend, family: Family) -> Result<(Vec<Table>, String)> {
    let program = program_name(backend, family, "-save")?;
    let no_first_table = "";
    let output = list_completely(&program, family, no_first_table, || exec::large_output(&program, &[]))?;
    let tables = parse_with_ipsets(&output, backend, &TableOrigin::Kernel, family)?;
    Ok((tables, output))
}

/// What `iptables-nft-save` and `ip6tables-nft-save` have printed.
#[derive(Default)]
struct IptablesNftTables {
    tables: Vec<Table>,
    /// The comments in which those programs warn that they cannot show all of a table.
    warnings: Vec<(Family, String)>,
}

impl IptablesNftTables {
    /// Adds the tables of `family`. A failure is ignored, because nft can read them instead.
    fn try_to_read(&mut self, family: Family) {
        let Ok((tables, output)) = run_iptables_save(Backend::IptablesNft, family) else {
            return;
        };
        self.tables.extend(tables);
        for line in output.lines().filter(|line| line.starts_with("# Table `")) {
            self.warnings.push((family, line.to_owned()));
        }
    }

    /// Removes and returns what iptables shows of `kernel_table`. `None` if it shows nothing, or may have misread it.
    fn take(&mut self, kernel_table: &KernelTable) -> Option<Table> {
        // iptables may misread a rule that uses an nftables set.
        if kernel_table.has_sets {
            return None;
        }
        let index = self
            .tables
            .iter()
            .position(|table| table.family == kernel_table.family && table.name == kernel_table.name)?;
        Some(self.tables.swap_remove(index))
    }

    /// Whether iptables has warned that it cannot show all of `kernel_table`.
    fn is_incomplete(&self, kernel_table: &KernelTable) -> bool {
        let quoted_name = format!("`{}'", kernel_table.name);
        self.warnings
            .iter()
            .any(|(family, warning)| nft_family(*family) == kernel_table.family && warning.contains(&quoted_name))
    }
}

/// Detaches each base chain of `nft_table` from its hook if `iptables_table` has it too, so that no chain is evaluated
/// twice.
fn detach_duplicate_base_chains(nft_table: &mut Table, iptables_table: &Table) {
    for chain in &mut nft_table.chains {
        if let Some(index) = iptables_table.chain_index(&chain.name)
            && iptables_table.chains[index].base.is_some()
        {
            chain.base = None;
        }
    }
}

/// Reads one table with nft. The rules are parsed from its JSON listing, and quoted from its text listing.
fn read_with_nft(kernel_table: &KernelTable) -> Result<Vec<Table>> {
    let error_context = || {
        format!(
            "cannot read the nftables table {} {}",
            kernel_table.family, kernel_table.name
        )
    };
    let (json, text) = list_as_json_and_text(kernel_table).with_context(error_context)?;
    let mut tables = nft::parse_tables(&json, &text, &TableOrigin::Kernel)?;

    // The two listings are not atomic. If a rule was added between them, the text may lack it, so list that again.
    let mut chains = tables.iter().flat_map(|table| &table.chains);
    if !text.is_empty() && chains.any(is_partly_missing_from_text) {
        let newer_text = list_as_text(kernel_table).with_context(error_context)?;
        tables = nft::parse_tables(&json, &newer_text, &TableOrigin::Kernel)?;
    }

    for table in &mut tables {
        table.is_owned_by_process = kernel_table.is_owned_by_process;
    }
    Ok(tables)
}

/// Makes both listings at the same time, because nft is slow to list many rules.
fn list_as_json_and_text(table: &KernelTable) -> Result<(String, String)> {
    std::thread::scope(|scope| {
        let text_thread = std::thread::Builder::new().spawn_scoped(scope, || list_as_text(table))?;
        let json = list_nft_table("--json", table.family, &table.name)?;
        let text = text_thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok((json, text))
    })
}

/// Lists a table as text. Returns nothing for kube-proxy's table, which is large, and whose rules the administrator
/// never has to edit.
fn list_as_text(table: &KernelTable) -> Result<String> {
    if table.name == kube_proxy::TABLE {
        return Ok(String::new());
    }
    list_nft_table("--handle", table.family, &table.name)
}

/// Runs `nft list table`. `format_flag` is `--json`, or `--handle` for text.
pub(super) fn list_nft_table(format_flag: &str, family: &str, name: &str) -> Result<String> {
    exec::large_output(
        "nft",
        &[format_flag, "--numeric-protocol", "list", "table", family, name],
    )
}

/// Whether `chain` lacks something that comes only from the text listing: its devices, or the text of a rule.
fn is_partly_missing_from_text(chain: &Chain) -> bool {
    let lacks_devices = chain
        .base
        .as_ref()
        .is_some_and(|base| matches!(base.hook, Hook::Ingress | Hook::Egress) && base.devices.is_empty());
    lacks_devices || chain.rules.iter().any(|rule| rule.text.is_empty())
}
