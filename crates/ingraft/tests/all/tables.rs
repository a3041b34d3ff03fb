//! Edge lists and node tables, in the variants that real exports have.

use std::fs;
use std::io::Write;

use ingraft::graph::{Dataset, Id};
use ingraft::io::{self, ReadOptions};
use ingraft::{Result, output};
use serde_json::json;

use super::{create_audit_settings, generate_tiny_dataset, run_experiment};

const EDGES: &str = "source,target,weight\nalice,bob,1.5\nbob,carol,2\ncarol,Zoë,0.25\n";
const NODES: &str =
    "id,label,age,score\nalice,spam,31,0.25\nbob,ham,45,1.5\ncarol,,28,-2\nZoë,ham,6,0\n";

/// Reads a directory of files with these names and contents.
fn load_files(files: &[(&str, &[u8])], tables: &ReadOptions) -> Result<Dataset> {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    io::read_dataset(directory.path(), tables)
}

fn load_text(edges: &str, nodes: &str) -> Result<Dataset> {
    let files = [("edges.txt", edges.as_bytes()), ("nodes.txt", nodes.as_bytes())];
    load_files(&files[..if nodes.is_empty() { 1 } else { 2 }], &ReadOptions::default())
}

fn list_ids(dataset: &Dataset) -> Vec<String> {
    (0..dataset.graph().nodes()).map(|node| dataset.get_id(node).to_string()).collect()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn tables_give_expected_ids_edges_labels_and_features() {
    let dataset = load_text(EDGES, NODES).unwrap();
    assert_eq!(list_ids(&dataset), ["alice", "bob", "carol", "Zoë"]);
    assert_eq!(Vec::from_iter(dataset.graph().iter_edges()), [(0, 1), (1, 2), (2, 3)]);
    assert_eq!(dataset.classes(), ["ham", "spam"]);
    assert_eq!(dataset.labels(), [Some(1), Some(0), None, Some(0)]);
    assert_eq!(dataset.graph().features().dense_rows(&[0, 2]).as_slice(), [31.0, 0.25, 28.0, -2.0]);
}

#[test]
fn every_text_dialect_gives_the_same_graph() {
    let header_case = |text: &str| {
        let (header, rest) = text.split_once('\n').unwrap();
        format!("{}\n{rest}", header.to_uppercase()).into()
    };
    type Save<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let dialects: [(&str, Save); 16] = [
        ("semicolons", &|text| text.replace(',', ";").replace('.', ",").into()),
        ("tabs", &|text| text.replace(',', "\t").into()),
        ("tabs and decimal commas", &|text| text.replace(',', "\t").replace('.', ",").into()),
        ("spaces", &|text| text.replace(",,", ",NA,").replace(',', "  ").into()),
        ("spaces after commas", &|text| text.replace(',', ", ").into()),
        ("byte-order mark", &|text| format!("\u{feff}{text}").into()),
        ("UTF-16", &|text| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }),
        ("Windows line ends", &|text| text.replace('\n', "\r\n").into()),
        ("old Macintosh line ends", &|text| text.replace('\n', "\r").into()),
        ("empty rows", &|text| format!("\n{},,\n", text.replace('\n', "\n\n")).into()),
        ("title", &|text| format!("My graph\n\n{text}").into()),
        ("title with a comma", &|text| format!("Exported on Monday, by me\n{text}").into()),
        ("comments", &|text| format!("# 4 nodes; 3 edges\n{text}# end\n").into()),
        ("letter case", &header_case),
        ("accents apart", &|text| text.replace('ë', "e\u{308}").into()),
        ("gzip", &|text| compress_gzip(text.as_bytes())),
    ];
    let describe = |dataset: Dataset| (list_ids(&dataset), dataset.compute_summary().sha256);
    for (dialect, save) in dialects {
        let saved = load_files(
            &[("edges.csv", &save(EDGES)), ("nodes.csv", &save(NODES))],
            &ReadOptions::default(),
        );
        assert_eq!(
            saved.map(describe).map_err(|e| e.to_string()),
            Ok(describe(load_text(EDGES, NODES).unwrap())),
            "{dialect}"
        );
    }
}

#[test]
fn first_row_is_detected_as_edge_or_header() {
    for edges in [
        "1,2\n2,3\n",
        "1 2 0.5\n2 3 1\n",
        "1 2 {}\n2 3 {'weight': 2, 'kind': 'x'}\n",
        "paper\tcited\n1\t2\n2\t3\n",
        "A graph\n1,2\n2,3\n",
        ",0,1\n0,1,2\n1,2,3\n",
        "1.0,2.0\n2.000000e+00,3\n",
        "id,to,from\n7,1,2\n8,2,3\n",
    ] {
        let dataset = load_text(edges, "").unwrap();
        assert_eq!(
            (list_ids(&dataset).concat(), dataset.graph().edge_count()),
            ("123".to_owned(), 2),
            "{edges}"
        );
    }
    assert_eq!(load_text("user,friend\nann,bo\n", "ann,x\nbo,y\n").unwrap().graph().nodes(), 2);
    let headerless = ReadOptions { header: Some(false), ..ReadOptions::default() };
    assert_eq!(
        load_files(&[("edges.csv", b"user,friend\nann,bo\n")], &headerless)
            .unwrap()
            .graph()
            .nodes(),
        4
    );
}

#[test]
fn partially_labeled_text_ids_load() {
    for nodes in ["id,label\nalice,a\ncarol,b\n", "alice,a\ncarol,b\n"] {
        let dataset = load_text("alice,bob\nbob,carol\n", nodes).unwrap();
        assert_eq!(list_ids(&dataset), ["alice", "carol", "bob"]);
        assert_eq!(
            (dataset.labels(), dataset.graph().edge_count()),
            (&[Some(0), Some(1), None][..], 2)
        );
    }
}

#[test]
fn direction_duplicates_and_self_loops_are_normalized() {
    let [once, twice, redundant] =
        ["1,0\n1,2\n", "2,1\n1,2\n0,1\n1,0\n", "0,1\n0,1\n2,2\n2,1\n1,2\n"]
            .map(|edges| load_text(edges, "").unwrap().compute_summary());
    assert!(
        once.sha256 == twice.sha256 && once.sha256 == redundant.sha256 && twice.notes.is_empty()
    );
    assert_eq!(
        redundant.notes,
        ["made 1 one-way edges undirected", "merged 1 repeated edges", "dropped 1 self-loops"]
    );
}

#[test]
fn features_come_from_lists_json_or_another_table() {
    let edges = ("edges.csv", &b"1,0\n1,2\n"[..]);
    for features in [
        ("nodes.tsv", &b"id\twords\n2\t[0]\n0\t[0, 2, 1]\n1\t[2, 1]\n3\t[]\n"[..]),
        ("features.json", br#"{"2": [0], "0": [0, 2, 1], "1": [2, 1, 1], "3": []}"#),
        ("features.csv", b"id,a,b,c,label\n3,0,0,0,1\n0,1,1,1,0\n1,0,1,1,0\n2,TRUE,0,0,1\n"),
    ] {
        let dataset = if features.0 == "features.csv" {
            load_files(&[edges, features, ("nodes.csv", b"id\n0\n")], &ReadOptions::default())
        } else {
            load_files(&[edges, features], &ReadOptions::default())
        };
        let rows = dataset.unwrap().graph().features().dense_rows(&[0, 1, 2, 3]);
        assert_eq!(
            rows.as_slice(),
            [1., 1., 1., 0., 1., 1., 1., 0., 0., 0., 0., 0.],
            "{}",
            features.0
        );
    }
}

#[test]
fn invalid_or_ambiguous_table_error_has_line_number() {
    for (edges, nodes, cause) in [
        ("0,1,1\n1,2,-1\n", "", "edges.txt: line 2: the edge's weight is -1"),
        ("0,1,1\r\n\r\n1,2,NaN\r\n", "", "line 3: the edge's weight is NaN"),
        ("0,1,1\n1,2,inf\n", "", "line 2: the edge's weight is inf"),
        ("n/a,1\n1,2\n2,3\n", "", "line 1: n/a may be a node, a missing id"),
        (",1\n1,2\n2,3\n", "", "line 1: an id is missing"),
        ("1.23457E+11,1\n1,2\n", "", "was rounded to a float"),
        ("user,friend\nann,bo\n", "", "may be a header or an edge"),
        ("a,b,c\n1,2,3\n", "", "--edge-columns"),
        ("ann,bo\nBo,ann\n", "", "differ only in letter case"),
        ("1,0\n1,2\n", "id,label\n1,a\n2,b\n3,a\n", "counts from 0 and the other from 1"),
        ("<!DOCTYPE html>\n<p>a,b", "", "is a web page"),
        (EDGES, &NODES.replace("45", "old"), "nodes.txt: line 3: column age: \"old\""),
        (EDGES, &NODES.replace("bob", "alice"), "line 3: node alice is listed twice"),
        (EDGES, &NODES.replace("Zoë,ham,6,0\n", ""), "line 4: node Zoë has no features"),
        (EDGES, &NODES.replace("bob,ham", "bob,Ham"), "differ only in letter case"),
        (EDGES, &NODES.replace("1.5", "1,5"), "line 3: has 5 cells"),
        (EDGES, &NODES.replace("bob,ham", "bob,\"ham"), "line 3: a quote is never closed"),
        (
            EDGES,
            &NODES.replace(',', ";").replace("45", "4,500"),
            "the mark in 4,500 may be a decimal mark",
        ),
        (EDGES, &NODES.replace("age", "class"), "has both label and class"),
        (EDGES, &format!("{NODES}Total,,110,0\n"), "line 6: looks like a row of totals"),
        ("1,0\n", "0,5,1\n1,6,0\n", "give --label-column"),
        ("1,0\n", "id,label\n7,a\n8,b\n", "shares no id"),
    ] {
        let message = load_text(edges, nodes).unwrap_err().to_string();
        assert!(message.contains(cause), "{edges:?} with {nodes:?}: {message}");
    }
    let latin = load_files(&[("edges.csv", b"a,b\nb,Zo\xeb\n")], &ReadOptions::default());
    assert!(latin.unwrap_err().to_string().contains("line 2 is not UTF-8"));
    let bomb = compress_gzip(&vec![b'\n'; 16 << 20]).repeat(17);
    let refused = load_files(&[("edges.csv.gz", &bomb)], &ReadOptions::default());
    assert!(refused.unwrap_err().to_string().contains("the limit"));
}

#[test]
fn every_output_uses_the_users_ids() {
    let ids = Vec::from_iter((0..160).map(|node| Id::from(&*format!("user {node}"))));
    let dataset =
        generate_tiny_dataset(ingraft::graph::FeatureKind::Binary).with_ids(ids.clone()).unwrap();
    let (run, directory) = (
        run_experiment(&dataset, &create_audit_settings(json!({}))).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    output::save(&run, directory.path()).unwrap();
    let weakest = &run.record.metrics["curves"][0]["weakest_nodes"][0]["id"];
    assert!(
        fs::read_to_string(directory.path().join("report.html"))
            .unwrap()
            .contains(weakest.as_str().unwrap())
    );
    let voted = run.parts.iter().find(|part| part.0.ends_with("bounded-vote")).unwrap();
    let predictions =
        fs::read_to_string(directory.path().join(&voted.0).join("predictions.csv")).unwrap();
    assert!(predictions.starts_with("id,predicted\nuser 0,"));
    let poisoned =
        super::read_dataset(&directory.path().join("inject-bilevel/poisoned.npz")).unwrap();
    assert_eq!(
        (&poisoned.ids().unwrap()[..160], poisoned.get_id(160)),
        (&ids[..], "injected-0".into())
    );
}
