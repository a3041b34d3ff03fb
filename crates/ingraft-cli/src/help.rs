//! `completions` and `man`.

use anyhow::Result;
use ingraft::Error;

use crate::args::{Help, build_program};
use crate::{SUCCESS, print};

pub fn print_help(request: &Help) -> Result<u8> {
    // The generators panic or fail on a closed pipe, so they write to memory.
    let (mut program, mut text) = (build_program(), Vec::new());
    match request {
        Help::Completions { shell } => {
            clap_complete::generate(*shell, &mut program, "ingraft", &mut text)
        }
        Help::Man { words } => {
            program = program.disable_help_subcommand(true);
            program.build();
            let command =
                words.iter().try_fold(&program, |parent, word| parent.find_subcommand(word));
            let command = command.ok_or_else(|| {
                Error::Invalid(format!(
                    "no command is called {:?}; `ingraft --help` lists them",
                    words.join(" ")
                ))
            })?;
            let source = concat!("ingraft ", env!("CARGO_PKG_VERSION"));
            clap_mangen::Man::new(command.clone()).source(source).render(&mut text)?;
        }
    }
    print::print_line(String::from_utf8(text)?.trim_end())?;
    Ok(SUCCESS)
}
