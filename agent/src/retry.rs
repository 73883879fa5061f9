//! The agent's one retry loop: repeats an attempt until it succeeds, fails for good, or runs out of time.

use std::time::{Duration, Instant};

use joinwright_common::exit::Exit;

use crate::host::progress::report_progress;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// How often the reason for waiting is printed again while it stays the same.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

/// Why an attempt failed. `?` makes any ordinary error a fatal one.
pub enum RetryError {
    /// A later attempt may succeed. The text completes the sentence "waiting, because ...".
    Transient(String),
    Fatal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for RetryError {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

impl RetryError {
    /// Converts the result of [`Retry::run`] into the error of a command that can be run again to resume.
    pub fn into_resumable_error(self) -> anyhow::Error {
        match self {
            Self::Transient(reason) => timed_out(&format!("It was still waiting because {reason}")),
            Self::Fatal(error) => error,
        }
    }
}

/// The error of a command that ran out of time. `progress` is a sentence that says how far the command got.
pub fn timed_out(progress: &str) -> anyhow::Error {
    Exit::Undetermined.error(format!("the command timed out; run it again to resume. {progress}"))
}

/// When a `Retry` gives up.
enum Limit {
    Deadline(Instant),
    AfterFirstFailure(Duration),
}

/// A retry loop's settings: when to try again, and when to give up.
///
/// By default, the pause doubles after each attempt, up to `MAX_PAUSE`, and each new reason for waiting is printed.
pub struct Retry {
    limit: Limit,
    pause: Duration,
    max_pause: Duration,
    is_quiet: bool,
}

impl Retry {
    fn new(limit: Limit) -> Self {
        Self {
            limit,
            pause: FIRST_PAUSE,
            max_pause: MAX_PAUSE,
            is_quiet: false,
        }
    }

    /// Retries until `deadline`. There is always at least one attempt.
    pub fn until(deadline: Instant) -> Self {
        Self::new(Limit::Deadline(deadline))
    }

    /// Retries for `timeout`, counted from now.
    pub fn within(timeout: Duration) -> Self {
        Self::until(Instant::now() + timeout)
    }

    /// Retries for `timeout`, counted from the end of the first attempt, which may itself take long.
    pub fn after_first_failure(timeout: Duration) -> Self {
        Self::new(Limit::AfterFirstFailure(timeout))
    }

    /// Pauses for the same time after every attempt.
    pub fn every(self, pause: Duration) -> Self {
        Self {
            pause,
            max_pause: pause,
            ..self
        }
    }

    /// Prints nothing while it waits.
    pub fn quietly(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Calls `attempt` until it succeeds or fails fatally. If the time runs out first, it returns the last attempt's
    /// `Transient` error.
    pub fn run<T>(self, mut attempt: impl FnMut() -> Result<T, RetryError>) -> Result<T, RetryError> {
        let mut result = attempt();
        let deadline = match self.limit {
            Limit::Deadline(deadline) => deadline,
            Limit::AfterFirstFailure(timeout) => Instant::now() + timeout,
        };
        let mut pause = self.pause;
        let mut last_printed: Option<(String, Instant)> = None;

        while let Err(RetryError::Transient(reason)) = &result {
            let time_left = deadline.saturating_duration_since(Instant::now());
            if time_left.is_zero() {
                break;
            }
            let was_just_printed = last_printed
                .as_ref()
                .is_some_and(|(printed, time)| printed == reason && time.elapsed() <= REMINDER_INTERVAL);
            if !self.is_quiet && !was_just_printed {
                let time_left_text = humantime::format_duration(Duration::from_secs(time_left.as_secs()));
                report_progress(&format!("waiting ({time_left_text} left), because {reason}"));
                last_printed = Some((reason.clone(), Instant::now()));
            }
            std::thread::sleep(pause.min(time_left));
            pause = (pause * 2).min(self.max_pause);
            result = attempt();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// Runs attempts that give `results` in turn. Returns the outcome, and how many results were left unused.
    fn run(retry: Retry, results: Vec<Result<u8, RetryError>>) -> (String, usize) {
        let mut results = results.into_iter();
        let outcome = match retry.every(Duration::ZERO).quietly().run(|| results.next().unwrap()) {
            Ok(value) => format!("ok {value}"),
            Err(RetryError::Transient(reason)) => format!("timed out: {reason}"),
            Err(RetryError::Fatal(error)) => format!("failed: {error}"),
        };
        (outcome, results.len())
    }

    fn busy() -> Result<u8, RetryError> {
        Err(RetryError::Transient("busy".to_owned()))
    }

    #[test]
    fn a_transient_failure_is_retried_until_success() {
        let results = vec![busy(), busy(), Ok(1), Ok(2)];
        assert_eq!(run(Retry::within(LONG), results), ("ok 1".to_owned(), 1));
    }

    #[test]
    fn a_fatal_failure_is_not_retried() {
        let results = vec![busy(), Err(anyhow::anyhow!("broken").into()), Ok(1)];
        assert_eq!(
            run(Retry::after_first_failure(LONG), results),
            ("failed: broken".to_owned(), 1)
        );
    }

    #[test]
    fn one_attempt_is_made_even_if_no_time_is_left() {
        let results = vec![busy(), Ok(1)];
        assert_eq!(
            run(Retry::within(Duration::ZERO), results),
            ("timed out: busy".to_owned(), 1)
        );
    }
}
