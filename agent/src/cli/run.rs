use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow};
use joinwright_common::exit::{Exit, bad_input};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::bundle::{Bundle, INSTALLED};
use crate::daemon::checker::{Command, Publisher};
use crate::daemon::server::{Agent, Shared};
use crate::daemon::{checker, metrics};
use crate::facts::Facts;
use crate::facts::expected::Expected;
use crate::host::block_on;

const TICK: Duration = Duration::from_secs(1);
/// The longest that a stop waits for the API server.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's bundle [default: the installed one, read again after each apply]
    #[arg(long, value_name = "BUNDLE")]
    bundle: Option<PathBuf>,
    /// The time between rounds of checks [default: the cluster file's, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration::duration)]
    interval: Option<Duration>,
}

/// `apply` replaces the file, so its inode tells one bundle from the next.
fn installed_version() -> Option<(u64, i64)> {
    std::fs::metadata(INSTALLED)
        .ok()
        .map(|file| (file.ino(), file.ctime_nsec()))
}

fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

fn load(arguments: &Arguments, shared: &Shared) -> Result<(Bundle, Arc<Agent>)> {
    let missing = || bad_input("no bundle is installed. Run `joinwright-agent apply`, or name one with --bundle.");
    let bundle = arguments
        .bundle
        .as_deref()
        .map_or_else(|| Bundle::installed()?.ok_or_else(missing), Bundle::open)?;
    Ok((bundle.clone(), Agent::new(bundle, shared)?))
}

/// Marks the Node's condition as unknown, since nothing will keep it up to date.
async fn stop(bundle: Bundle, publisher: Publisher) {
    notify(NotifyState::Stopping);
    let publish = move || publisher.stop(&Facts::new(Expected::from_bundle(bundle, None)));
    if tokio::time::timeout(STOP_TIMEOUT, tokio::task::spawn_blocking(publish))
        .await
        .is_err()
    {
        log::warn!("the Node's condition keeps its last value, because the API server did not answer in time");
    }
}

async fn serve(arguments: &Arguments) -> Result<Exit> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let shared = Shared::new(false);
    let mut version = installed_version();
    let mut loaded = load(arguments, &shared)?;
    let publisher = Publisher::default();
    let (commands, inbox) = mpsc::channel();
    shared.board.set_checker(commands.clone());
    let checker = {
        let board = shared.board.clone();
        let publisher = publisher.clone();
        std::thread::Builder::new().spawn(move || checker::keep_checking(&inbox, &board, &publisher))?
    };
    let watchdog = sd_notify::watchdog_enabled().map(|period| period / 4);
    let watch = async {
        while !checker.is_finished() && !shared.board.is_stuck() {
            watchdog.inspect(|_| notify(NotifyState::Watchdog));
            tokio::time::sleep(watchdog.unwrap_or(10 * TICK)).await;
        }
    };
    tokio::pin!(watch);
    let outcome = loop {
        let (bundle, agent) = &loaded;
        let (settings, generation) = (&bundle.manifest.plan.agent, bundle.manifest.generation);
        let interval = arguments
            .interval
            .unwrap_or(Duration::from_secs(settings.interval_seconds))
            .max(TICK / 10);
        let start = || {
            // The first round asks this agent too, so it listens first.
            let _ = commands.send(Command::Configure(Box::new((bundle.clone(), interval))));
            notify(NotifyState::Ready);
        };
        let replaced = async {
            while arguments.bundle.is_some() || installed_version() == version {
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            () = agent.clone().serve(start) => {}
            () = metrics::serve(settings.metrics, &shared.board, generation) => {}
            () = replaced => log::info!("the bundle has changed"),
            _ = hangups.recv() => log::info!("reloading"),
            _ = terminations.recv() => break Ok(Exit::Fine),
            _ = interrupts.recv() => break Ok(Exit::Fine),
            () = &mut watch => break Err(anyhow!("its checks have stopped")),
        }
        version = installed_version();
        match load(arguments, &shared) {
            Ok(new) => loaded = new,
            Err(error) => log::error!("keeping the earlier bundle, because {error:#}"),
        }
    };
    stop(loaded.0, publisher).await;
    outcome
}

pub fn run(arguments: &Arguments) -> Result<Exit> {
    super::log::to_journal_or_terminal();
    block_on(serve(arguments))?
}
