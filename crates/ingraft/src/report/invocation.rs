//! The command or the Python call that repeats a run.

use clap::Args;
use serde_json::{Map, Value};

use crate::{Record, Settings};

fn format_scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The arguments that give `flag` its `value`, unless the flag cannot express it.
fn list_arguments(flag: &clap::Arg, value: &Value) -> Option<Vec<String>> {
    let option = format!("--{}", flag.get_long()?);
    let text = match (value, flag.get_value_delimiter()) {
        (Value::Bool(is_set), _) if !flag.get_num_args()?.takes_values() => {
            return Some(Vec::from_iter(is_set.then_some(option)));
        }
        (Value::Array(items), None) => {
            return Some([option].into_iter().chain(items.iter().map(format_scalar)).collect());
        }
        (Value::Array(items), Some(delimiter)) => {
            let items = Vec::from_iter(items.iter().map(format_scalar));
            let is_splittable =
                !items.is_empty() && items.iter().all(|item| !item.contains(delimiter));
            is_splittable.then(|| items.join(&delimiter.to_string()))?
        }
        _ => format_scalar(value),
    };
    Some(if text.starts_with('-') { vec![format!("{option}={text}")] } else { vec![option, text] })
}

/// The command line of these settings, quoted for a POSIX shell, if there is one.
fn format_command_line(record: &Record, settings: &Map<String, Value>) -> Option<String> {
    let mut definition = Settings::augment_args(clap::Command::new("ingraft"));
    definition.build();
    let mut words = vec!["ingraft".to_owned(), record.settings.command.to_string()];
    for (key, value) in settings {
        let flag = definition.get_arguments().find(|flag| flag.get_id() == key)?;
        words.extend(match format_scalar(value) {
            graph if flag.is_positional() && !graph.starts_with('-') => vec![graph],
            _ => list_arguments(flag, value)?,
        });
    }
    let needs_graph = record.settings.command != crate::Command::Audit;
    (settings.contains_key("graph") || !needs_graph).then_some(())?;
    shlex::try_join(words.iter().map(String::as_str)).ok()
}

/// The Python call with these settings, in which a variable stands for each input in memory.
fn format_python_call(record: &Record, settings: &Map<String, Value>) -> String {
    let variables = record.list_memory_inputs();
    let is_variable = |key: &str| variables.contains(&key.trim_end_matches("_name"));
    let literals = settings.iter().filter(|entry| !is_variable(entry.0)).map(|(key, value)| {
        let keyword = if key == "lambda" { "lambda_" } else { key };
        match value.as_bool() {
            Some(true) => format!("{keyword}=True"),
            Some(false) => format!("{keyword}=False"),
            // JSON's strings, numbers and lists of them are also Python's.
            None => format!("{keyword}={value}"),
        }
    });
    let arguments = variables.iter().map(|name| format!("{name}={name}")).chain(literals);
    format!("ingraft.{}({})", record.settings.command, Vec::from_iter(arguments).join(", "))
}

/// The shell command that repeats `record`, or the Python call if an input was in memory.
pub fn format_invocation(record: &Record) -> String {
    let mut settings: Map<String, Value> =
        serde_json::from_value(serde_json::json!(record.settings)).unwrap_or_default();
    settings.shift_remove("command");
    let command_line =
        record.list_memory_inputs().is_empty().then(|| format_command_line(record, &settings));
    command_line.flatten().unwrap_or_else(|| format_python_call(record, &settings))
}

/// How to repeat `record` with a check of its inputs and results.
pub(super) fn describe_repetition(record: &Record) -> String {
    let variables = record.list_memory_inputs();
    let call = match variables.is_empty() {
        true => "ingraft run result.json".to_owned(),
        false => {
            let arguments = variables.iter().map(|name| format!(", {name}={name}"));
            format!("ingraft.repeat(\"result.json\"{})", String::from_iter(arguments))
        }
    };
    format!(
        "Paths are relative to the run's working directory. With the path of this run's record, \
         “{call}” also checks the inputs' hashes and the results."
    )
}
