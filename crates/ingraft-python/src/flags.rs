//! The command line's definition as data, from which the manual's reference is generated.

use pyo3::prelude::*;
use serde_json::{Value, json};

fn describe_flag(flag: &clap::Arg) -> Value {
    let takes_values = flag.get_action().takes_values()
        && flag.get_num_args().is_none_or(|count| count.takes_values());
    let choices = flag.get_possible_values();
    let choices = choices.iter().filter(|_| takes_values).map(|choice| {
        json!({ "name": choice.get_name(), "help": choice.get_help().map(ToString::to_string) })
    });
    let value_names = flag.get_value_names().filter(|_| takes_values).unwrap_or_default();
    json!({
        "long": flag.get_long(),
        "value": Vec::from_iter(value_names.iter().map(ToString::to_string)).join(" "),
        "heading": flag.get_help_heading(),
        "help": flag.get_help().map(ToString::to_string),
        "defaults": Vec::from_iter(flag.get_default_values().iter().filter(|_| takes_values).map(|value| value.to_string_lossy())),
        "choices": Vec::from_iter(choices),
    })
}

fn describe_command(command: &clap::Command) -> Value {
    json!({
        "name": command.get_name(),
        "about": command.get_about().map(ToString::to_string),
        "flags": Vec::from_iter(command.get_arguments().filter(|flag| !flag.is_hide_set()).map(describe_flag)),
        "commands": Vec::from_iter(command.get_subcommands().map(describe_command)),
    })
}

/// Every command with the flags that its help lists, as JSON.
#[pyfunction]
pub fn describe_program() -> String {
    describe_command(&ingraft_cli::build_program()).to_string()
}
