//! Catches the signals that would end `verify`, so that it can first remove what it has made.

use anyhow::Result;
use joinwright_common::exit::Exit;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// While this exists, SIGINT, SIGTERM and SIGHUP do not end the process.
pub struct Interruption([Signal; 3]);

impl Interruption {
    pub fn catch_signals() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// Awaits `work`. If a signal arrives first, it drops the work and fails.
    pub async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            result = work => return Ok(result),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        Err(Exit::Undetermined.error("`verify` was interrupted"))
    }
}
