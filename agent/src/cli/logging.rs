//! Sets up the logger, which sends log messages to the systemd journal or to the terminal.

use joinwright_common::output::print_stderr;
use log::{LevelFilter, Metadata, Record};
use systemd_journal_logger::{JournalLog, connected_to_journal};

/// Prints each message to stderr.
struct StderrLogger;

impl log::Log for StderrLogger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        print_stderr(&record.args().to_string());
    }

    fn flush(&self) {}
}

/// Logs to the journal, so that an administrator can find each change there. Without a journal, nothing is logged.
pub fn log_to_journal() {
    if let Ok(journal) = JournalLog::new()
        && journal.install().is_ok()
    {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Logs to the journal if the program runs as a systemd service, and otherwise to stderr.
pub fn log_to_journal_or_stderr() {
    if connected_to_journal() {
        log_to_journal();
    } else if log::set_logger(&StderrLogger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
