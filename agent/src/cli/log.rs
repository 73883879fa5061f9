//! Where log lines go.

use joinwright_common::output::tell;
use log::{LevelFilter, Metadata, Record};
use systemd_journal_logger::{JournalLog, connected_to_journal};

struct Terminal;

impl log::Log for Terminal {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        tell(&record.args().to_string());
    }

    fn flush(&self) {}
}

/// So that each change is on record where an administrator looks. A host may have no journal.
pub fn to_journal() {
    if JournalLog::new().is_ok_and(|journal| journal.install().is_ok()) {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn to_journal_or_terminal() {
    if connected_to_journal() {
        to_journal();
    } else if log::set_logger(&Terminal).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
