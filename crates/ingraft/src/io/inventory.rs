//! Accounting for input: each column, array, sheet and file is used, is named in a note, or causes
//! an error. So does each option.
//!
//! A reader lists what a container holds in an [`Inventory`] and assigns a role to what it consumes.
//! [`Inventory::report_roles`] reports the remainder. Table rows are accounted for by `Rows`.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{Parsed, ReadOptions, require};
use crate::Result;
use crate::error::ensure;
use crate::graph::{InputRole, Role};

/// The number of names that a message lists.
const MAX_LISTED_NAMES: usize = 8;

/// The first few of `names`, and the count of the others.
pub(super) fn format_names(names: &[impl AsRef<str>]) -> String {
    let listed = Vec::from_iter(names.iter().take(MAX_LISTED_NAMES).map(AsRef::as_ref)).join(" / ");
    match names.len().saturating_sub(MAX_LISTED_NAMES) {
        0 => listed,
        other_count => format!("{listed} and {other_count} more"),
    }
}

/// The state that the readers of one graph share.
pub(super) struct ReadContext<'a> {
    pub options: &'a ReadOptions,
    pub notes: Vec<String>,
    pub inputs: Vec<InputRole>,
    used_options: HashSet<&'static str>,
    matched_ignores: HashSet<&'a str>,
}

impl<'a> ReadContext<'a> {
    pub fn new(options: &'a ReadOptions) -> Self {
        Self {
            options,
            notes: Vec::new(),
            inputs: Vec::new(),
            used_options: HashSet::from(["ignore"]),
            matched_ignores: HashSet::new(),
        }
    }

    /// Records that these fields of the options apply to the input.
    pub fn mark_used(&mut self, option_names: &[&'static str]) {
        self.used_options.extend(option_names);
    }

    pub fn is_used(&self, option_name: &str) -> bool {
        self.used_options.contains(option_name)
    }

    /// The results of `parse_item` for the `--ignore` items that it accepts.
    pub fn match_ignores<T>(&mut self, parse_item: impl Fn(&str) -> Option<T>) -> Vec<T> {
        let items = self.options.ignore.iter().flatten();
        let matches = items.filter_map(|item| Some((item.as_str(), parse_item(item)?)));
        let (items, results): (Vec<_>, _) = matches.unzip();
        self.matched_ignores.extend(items);
        results
    }

    /// Fails if an option was given that no reader applied.
    pub fn check_options(&self) -> Result<()> {
        for name in self.options.list_given() {
            let flag = name.replace('_', "-");
            ensure!(self.is_used(&name), Invalid, "--{flag} has no effect on this graph's files");
        }
        for item in self.options.ignore.iter().flatten() {
            ensure!(
                self.matched_ignores.contains(item.as_str()),
                Invalid,
                "--ignore {item} matches no column, array, sheet, file or FILE:LINE"
            );
        }
        Ok(())
    }
}

/// How to report an item without a role.
#[derive(Clone, Copy)]
pub(super) enum Unused {
    /// In a note.
    Note,
    /// In a note with this explanation.
    Explained(&'static str),
    /// As an error: the item looks like this role's data, which this flag would select.
    Resembles(Role, &'static str),
}

/// The items of one container, with the role of each.
pub(super) struct Inventory {
    source: String,
    /// `column`, `array`, `sheet` or `file`.
    item_kind: &'static str,
    pub names: Vec<String>,
    roles: Vec<Option<Role>>,
}

impl Inventory {
    /// Items that `--ignore` names start with the role [`Role::Ignored`].
    pub fn new(
        source: &str,
        item_kind: &'static str,
        names: Vec<String>,
        context: &mut ReadContext,
    ) -> Self {
        let get_initial_role = |name: &String| {
            context.match_ignores(|item| (item == name).then_some(Role::Ignored)).pop()
        };
        let roles = names.iter().map(get_initial_role).collect();
        Self { source: source.to_owned(), item_kind, names, roles }
    }

    pub fn assign_role(&mut self, index: usize, role: Role) -> Parsed<usize> {
        let (kind, name) = (self.item_kind, &self.names[index]);
        match self.roles[index].replace(role) {
            Some(other) => Err(format!("{kind} {name} has two roles, {other} and {role}").into()),
            None => Ok(index),
        }
    }

    pub fn is_unassigned(&self, index: usize) -> bool {
        self.roles[index].is_none()
    }

    /// The items without a role for which `predicate(index, name)` holds.
    pub fn find_unassigned(&self, predicate: impl Fn(usize, &str) -> bool) -> Vec<usize> {
        let is_match =
            |&index: &usize| self.is_unassigned(index) && predicate(index, &self.names[index]);
        (0..self.names.len()).filter(is_match).collect()
    }

    /// Assigns `role` to the unassigned item that satisfies `predicate`. If several do, the error
    /// advises `flag`.
    pub fn assign_unique(
        &mut self,
        role: Role,
        flag: &str,
        predicate: impl Fn(usize, &str) -> bool,
    ) -> Parsed<Option<usize>> {
        let matches = self.find_unassigned(predicate);
        require!(
            matches.len() < 2,
            "has several {}s that may be the {role} ({}); select one with {flag}",
            self.item_kind,
            format_names(&Vec::from_iter(matches.iter().map(|&index| &self.names[index])))
        );
        matches.first().map(|&index| self.assign_role(index, role)).transpose()
    }

    /// Records every item's role in `context`, and reports the unassigned ones as `classify` says.
    pub fn report_roles(
        self,
        context: &mut ReadContext,
        classify: impl Fn(usize, &str) -> Unused,
    ) -> Parsed<()> {
        let Self { source, item_kind, names, roles } = self;
        let mut ignored = IndexMap::<String, Vec<&str>>::new();
        for (index, (name, role)) in names.iter().zip(roles).enumerate() {
            let explanation = match role.ok_or_else(|| classify(index, name)) {
                Ok(Role::Ignored) | Err(Unused::Note) => Some(String::new()),
                Ok(_) => None,
                Err(Unused::Explained(explanation)) => Some(format!(" ({explanation})")),
                Err(Unused::Resembles(role, flag)) => {
                    return Err(format!(
                        "{item_kind} {name} is unused but looks like the {role}; select it with \
                         {flag}, or leave it out with --ignore {name}"
                    )
                    .into());
                }
            };
            explanation.into_iter().for_each(|key| ignored.entry(key).or_default().push(name));
            let role = role.unwrap_or(Role::Ignored);
            context.inputs.push(InputRole { source: source.clone(), name: name.clone(), role });
        }
        context.notes.extend(ignored.iter().map(|(explanation, names)| {
            let plural = if names.len() > 1 { "s" } else { "" };
            format!("ignored {item_kind}{plural} {} of {source}{explanation}", format_names(names))
        }));
        Ok(())
    }
}
