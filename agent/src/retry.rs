//! The one retry loop.

use joinwright_common::exit::Exit;

/// Why something cannot be done now.
pub enum Halt {
    Wait(String),
    Stop(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Stop(error.into())
    }
}

/// `state` is a sentence on how far it came.
pub fn time_is_up(state: &str) -> anyhow::Error {
    Exit::Undetermined.error(format!("the time is up, and running it again resumes. {state}"))
}
