//! The subcommands that generate shell completions and man pages from a program's clap definition.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::exit::Exit;
use crate::output::print_stdout;

// Both programs flatten this into their subcommands. clap would show a doc comment here as the program's help.
#[derive(clap::Subcommand)]
pub enum CompletionsOrManPages {
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

impl CompletionsOrManPages {
    /// Generates the completions or the man pages for `program`.
    pub fn run(&self, mut program: clap::Command) -> Result<Exit> {
        match self {
            Self::Completions { shell } => {
                let program_name = program.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut program, program_name, &mut script);
                print_stdout(&String::from_utf8_lossy(&script))?;
            }
            Self::ManPages { folder } => {
                clap_mangen::generate_to(program, folder)
                    .with_context(|| format!("cannot write into {}", folder.display()))?;
            }
        }
        Ok(Exit::Success)
    }
}
