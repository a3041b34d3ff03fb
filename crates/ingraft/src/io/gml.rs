//! The Graph Modelling Language (Himsolt 1997), as NetworkX, igraph and Gephi write it. Its nodes
//! and edges become two tables.

use std::collections::HashMap;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};

use super::attributes::{Attributes, build_table, has_unique_values};
use super::inventory::{ReadContext, format_names};
use super::table::Rows;
use super::{Parsed, get_file_name, require, text};

/// NetworkX puts this before the item of a list of length 1.
const LIST_MARKER: &str = "_networkx_list_start";

#[derive(PartialEq)]
enum Token<'a> {
    Open,
    Close,
    /// A key, a number, or a string without its quotes.
    Atom(&'a str),
}

struct Parser<'a> {
    remainder: &'a str,
}

#[derive(Default)]
struct Document<'a> {
    nodes: Vec<Attributes>,
    edges: Vec<Attributes>,
    ignored_keys: IndexSet<&'a str>,
}

impl<'a> Parser<'a> {
    fn read_token(&mut self) -> Parsed<Option<Token<'a>>> {
        self.remainder = self.remainder.trim_start();
        while self.remainder.starts_with('#') {
            self.remainder = self.remainder.split_once('\n').unwrap_or_default().1.trim_start();
        }
        let text = self.remainder;
        let (token, remainder) = match text.as_bytes().first() {
            None => return Ok(None),
            Some(b'[') => (Token::Open, &text[1..]),
            Some(b']') => (Token::Close, &text[1..]),
            Some(b'"') => {
                let (string, remainder) =
                    text[1..].split_once('"').ok_or("a quote is never closed")?;
                (Token::Atom(string), remainder)
            }
            Some(_) => {
                let end = text.find(|c: char| c.is_whitespace() || "[]\"".contains(c));
                let (word, remainder) = text.split_at(end.unwrap_or(text.len()));
                (Token::Atom(word), remainder)
            }
        };
        self.remainder = remainder;
        Ok(Some(token))
    }

    fn require_token(&mut self) -> Parsed<Token<'a>> {
        Ok(self.read_token()?.ok_or("a list is never closed; the file is truncated")?)
    }

    /// The next key of a list and its value, which is `None` if a nested list opens.
    fn read_entry(&mut self) -> Parsed<Option<(&'a str, Option<&'a str>)>> {
        match self.require_token()? {
            Token::Close => Ok(None),
            Token::Open => Err("expected a key, found [".into()),
            Token::Atom(key) => match self.require_token()? {
                Token::Atom(value) => Ok(Some((key, Some(value)))),
                Token::Open => Ok(Some((key, None))),
                Token::Close => Err(format!("the key {key} has no value").into()),
            },
        }
    }

    fn skip_list(&mut self) -> Parsed<()> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.require_token()? {
                Token::Open => depth += 1,
                Token::Close => depth -= 1,
                Token::Atom(_) => {}
            }
        }
        Ok(())
    }

    /// A node or an edge. A repeated key is a list, and a nested list has an empty value.
    fn read_element(&mut self, required_keys: &[&str]) -> Parsed<Attributes> {
        let mut values = IndexMap::<&str, Vec<&str>>::new();
        while let Some((key, value)) = self.read_entry()? {
            values.entry(key).or_default().extend(value);
            if value.is_none() {
                self.skip_list()?;
            }
        }
        for key in required_keys {
            require!(values.get(key).is_some_and(|items| items.len() == 1), "expected one {key}");
        }
        let format_value = |(key, items): (&str, Vec<&str>)| {
            let value = match items[..] {
                [] => String::new(),
                [item] => quick_xml::escape::unescape(item).unwrap_or(item.into()).into_owned(),
                [LIST_MARKER, ref items @ ..] | ref items => format!("[{}]", items.join(",")),
            };
            (key.to_owned(), value)
        };
        Ok(values.into_iter().map(format_value).collect())
    }

    fn read_graph(&mut self) -> Parsed<Document<'a>> {
        let mut document = Document::default();
        while let Some(entry) = self.read_entry()? {
            match entry {
                ("node", None) => document.nodes.push(self.read_element(&["id"])?),
                ("edge", None) => document.edges.push(self.read_element(&["source", "target"])?),
                ("directed" | "multigraph", Some(_)) => {}
                (key, value) => {
                    document.ignored_keys.insert(key);
                    value.map_or_else(|| self.skip_list(), |_| Ok(()))?;
                }
            }
        }
        Ok(document)
    }

    fn read_document(&mut self) -> Parsed<Document<'a>> {
        let mut document = None;
        while let Some(key) = self.read_token()? {
            match (key, self.require_token()?) {
                (Token::Atom("graph"), Token::Open) => {
                    require!(document.is_none(), "starts a second graph, expected 1");
                    document = Some(self.read_graph()?);
                }
                // Keys such as `Creator` describe the file.
                (Token::Atom(_), Token::Open) => self.skip_list()?,
                (Token::Atom(_), Token::Atom(_)) => {}
                _ => return Err("expected a key and a value".into()),
            }
        }
        Ok(document.ok_or("has no graph [ ... ] list")?)
    }
}

/// Makes the `label` attribute the id, as NetworkX does: in GML it is the node's name.
fn rename_nodes(nodes: &mut [Attributes], edges: &mut [Attributes]) -> Parsed<()> {
    let mut names = HashMap::new();
    for node in nodes {
        let name = node.shift_remove("label").unwrap_or_default();
        let id = std::mem::replace(&mut node["id"], name.clone());
        require!(names.insert(id.clone(), name).is_none(), "node {id} is listed twice");
    }
    for (edge, key) in (0..edges.len()).flat_map(|edge| [(edge, "source"), (edge, "target")]) {
        let id = &mut edges[edge][key];
        *id = names
            .get(id)
            .ok_or_else(|| format!("an edge names {id}, which is not a node"))?
            .clone();
    }
    Ok(())
}

/// The edge table and the node table.
pub(super) fn read_tables(path: &Path, context: &mut ReadContext) -> Parsed<[Rows; 2]> {
    let (content, file_name) = (text::read_text(path)?, get_file_name(path));
    let mut parser = Parser { remainder: &content };
    let Document { mut nodes, mut edges, ignored_keys } =
        parser.read_document().map_err(|error| {
            let offset = content.len() - parser.remainder.len();
            format!("line {}: {error}", text::get_line_number(&content, offset))
        })?;
    if !ignored_keys.is_empty() {
        let keys = format_names(&Vec::from_iter(ignored_keys));
        context.notes.push(format!("ignored the graph attributes {keys} of {file_name}"));
    }
    let label_column = context.options.label_column.as_deref();
    if has_unique_values(&nodes, "label") && label_column != Some("label") {
        rename_nodes(&mut nodes, &mut edges)?;
    }
    let mut convert_elements = |kind: &str, key_columns, elements| {
        let source = format!("{file_name} ({kind})");
        build_table((&source, key_columns), elements, Attributes::new(), context)
    };
    let edges = convert_elements("edges", &["source", "target"], edges)?;
    let mut nodes = convert_elements("nodes", &["id"], nodes)?;
    // Newman's data sets, and the many derived from them, keep the class in `value`.
    nodes.fallback_label_name = Some("value");
    Ok([edges, nodes])
}
