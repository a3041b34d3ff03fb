//! Inputs that a reader could misread: each gives the intended graph, or an error that names the
//! flag which then gives it.

use std::fs;
use std::path::Path;

use ingraft::graph::{Dataset, OneHotGroup, Role, Split};
use ingraft::{Progress, Result, io};
use serde_json::{Value, json};

use super::{get_fixture_path, merge_settings, read_dataset};

fn load_graph(path: &Path, flags: &Value) -> Result<Dataset> {
    ingraft::load(&merge_settings(json!({ "graph": path }), flags.clone()), &Progress::default())
}

/// The edges by id, each node's label, and the feature rows.
fn describe_graph(dataset: &Dataset) -> String {
    let graph = dataset.graph();
    let mut parts = Vec::from_iter(
        graph.iter_edges().map(|(u, v)| format!("{}-{}", dataset.get_id(u), dataset.get_id(v))),
    );
    if !dataset.classes().is_empty() {
        let format_label =
            |label: &Option<usize>| label.map_or("_", |class| &dataset.classes()[class]);
        parts.push(format!(
            "[{}]",
            Vec::from_iter(dataset.labels().iter().map(format_label)).join(" ")
        ));
    }
    if dataset.compute_summary().features > 0 {
        let rows = graph.features().dense_rows(&Vec::from_iter(0..graph.nodes()));
        parts.push(format!("{:?}", rows.as_slice()));
    }
    parts.join(" ")
}

/// Checks that `path` needs exactly the `flags` to give the `expected` graph.
#[track_caller]
fn assert_reads(path: &Path, flags: &Value, expected: &str) {
    if let Some(flag) = flags.as_object().unwrap().keys().next() {
        let result = load_graph(path, &json!({})).map(|dataset| describe_graph(&dataset));
        let message = result.expect_err(expected).to_string();
        assert!(
            message.contains(&format!("--{}", flag.replace('_', "-"))),
            "{expected}: {message}"
        );
    }
    let result = load_graph(path, flags).map(|dataset| describe_graph(&dataset));
    assert_eq!(result.map_err(|error| error.to_string()).as_deref(), Ok(expected), "{path:?}");
}

fn write_files(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    directory
}

const PATH_EDGES: (&str, &str) = ("edges.csv", "source,target\n0,1\n1,2\n");

#[test]
fn sample_tables_give_the_intended_graph() {
    let no_flags = || json!({});
    for (name, flags, expected) in [
        ("index-as-id", no_flags(), "0-1 1-2 [a b c]"),
        ("index-as-feature", no_flags(), "0-1 1-2 [a a b] [30.0, 31.0, 32.0]"),
        ("zero-third-column", no_flags(), "1-2 2-3 3-4"),
        ("edge-index-no-header", json!({ "edge_columns": ["2", "3"] }), "10-11 10-12 11-12"),
        ("start-end", json!({ "edge_columns": ["person_a", "person_b"] }), "ann-bob bob-cy"),
        ("header-0-1", json!({ "header": true }), "0-2 1-2"),
        ("header-0-1", json!({ "header": false }), "0-1 0-2 1-2"),
        ("count-line", json!({ "header": true }), "0-1 1-2 2-3 3-4 4-5"),
        ("comment-header", no_flags(), "10-11 10-12 11-12"),
        ("space-decimal-comma", no_flags(), "1-2 1-3 2-3"),
        (
            "title-semicolon",
            no_flags(),
            "0-1 1-2 [a a b] [2.3, 1.8, 0.5, 2.1, 1.7, 0.6, 2.2, 1.6, 0.7]",
        ),
        ("comma-space-quotes", no_flags(), "0-1 1-2 [a b a]"),
        (
            "thousands-millions",
            json!({ "decimal_mark": "point" }),
            "0-1 1-2 [a a b] [1200000.0, 3400500.0, 2000000.0]",
        ),
        (
            "thousands-points",
            json!({ "decimal_mark": "comma" }),
            "0-1 1-2 [a a b] [950.0, 1200.0, 35000.0]",
        ),
        (
            "thousands-points",
            json!({ "decimal_mark": "point" }),
            "0-1 1-2 [a a b] [950.0, 1.2, 35.0]",
        ),
        ("NA-end", json!({ "ignore": ["edges.csv:2", "edges.csv:3"] }), "ann-cy"),
        ("footer", json!({ "ignore": ["nodes.csv:5"] }), "0-1 1-2 [a a b] [30.0, 31.0, 32.0]"),
        ("label-none", json!({ "missing_labels": [""] }), "0-1 1-2 [none mild severe]"),
        ("label-none", json!({ "missing_labels": ["none"] }), "0-1 1-2 [_ mild severe]"),
        ("label-minus-one", json!({ "missing_labels": [""] }), "0-1 1-2 [-1 0 1]"),
        ("label-minus-one", json!({ "missing_labels": ["-1"] }), "0-1 1-2 [_ 0 1]"),
    ] {
        assert_reads(&get_fixture_path("cases/tables").join(name), &flags, expected);
    }
    let reference =
        describe_graph(&read_dataset(&get_fixture_path("cases/files/graph.mtx")).unwrap());
    assert_reads(&get_fixture_path("cases/tables/dgl-header"), &no_flags(), &reference);
    assert_reads(
        &get_fixture_path("cases/tables/adjacency-list"),
        &json!({ "edge_format": "adjacency-list" }),
        &reference,
    );

    let get_error =
        |name| read_dataset(&get_fixture_path("cases/tables").join(name)).unwrap_err().to_string();
    assert!(get_error("float-ids").contains("line 2: the id 1.152921504606847e+18 was rounded"));
    assert!(get_error("label-unknown").contains("--missing-labels=unknown"));
    let marked = load_graph(
        &get_fixture_path("cases/tables/label-unknown"),
        &json!({ "missing_labels": ["unknown"] }),
    );
    assert_eq!(marked.unwrap().class_sizes(), [4, 6]);
}

#[test]
fn a_second_header_row_is_not_an_edge() {
    for (first_row, flags, expected) in [
        ("sender id,receiver id", json!({ "ignore": ["edges.csv:2"] }), "1-2 2-3"),
        ("(id),(id)", json!({ "ignore": ["edges.csv:2"] }), "1-2 2-3"),
        ("3,hub", json!({}), "1-2 2-3 3-hub"),
    ] {
        let text = format!("source,target\n{first_row}\n1,2\n2,3\n");
        assert_reads(write_files(&[("edges.csv", &text)]).path(), &flags, expected);
    }
}

#[test]
fn sample_files_give_one_graph() {
    let directory = get_fixture_path("cases/files");
    let flags = json!({ "features": directory.join("features.npy"), "labels": directory.join("labels.npy") });
    let reference = load_graph(&directory.join("adjacency.npy"), &flags).unwrap();
    let summary = reference.compute_summary();
    assert_eq!(
        (summary.nodes, summary.edges, summary.features, &summary.class_sizes[..]),
        (30, 55, 6, &[10, 20][..])
    );
    for name in ["feat.npz", "valid_mask.npz", "fraud.mat", "transactions"] {
        assert_eq!(
            read_dataset(&directory.join(name)).unwrap().compute_summary().sha256,
            summary.sha256,
            "{name}"
        );
    }
    for name in ["group.mat", "graph.gml"] {
        let dataset = read_dataset(&directory.join(name)).unwrap();
        assert_eq!(dataset.graph().adjacency(), reference.graph().adjacency(), "{name}");
        assert_eq!(dataset.labels(), reference.labels(), "{name}");
    }
    assert!(
        Split::from_stored(&read_dataset(&directory.join("valid_mask.npz")).unwrap(), 0).is_ok()
    );
}

#[test]
fn edge_tables_of_the_same_kinds_give_the_intended_graph() {
    for (edges, flags, expected) in [
        (
            "# time user friend\n1 5 6\n5 6 7\n",
            json!({ "edge_columns": ["user", "friend"] }),
            "5-6 6-7",
        ),
        ("a b c\nb c a\nc a b\n", json!({ "edge_format": "adjacency-list" }), "a-b a-c b-c"),
        ("source,target\n1,2\n2,-1\n", json!({ "ignore": ["edges.csv:3"] }), "1-2"),
        ("#src\tdst\n5\t6\n", json!({}), "5-6"),
        ("# Nodes: 2\n# FromNodeId\tToNodeId\n0\t1\n", json!({}), "0-1"),
        ("index,user,friend\n0,a,b\n1,b,c\n", json!({}), "a-b b-c"),
        ("source,target,start,end\na,b,1,2\n", json!({}), "a-b"),
        ("source,target,weight\na,b,0\nb,c,2\n", json!({}), "b-c"),
        ("source,target,weight\na,b,-1\nb,c,0\n", json!({ "weight_column": "none" }), "a-b b-c"),
        ("1700 5 6\n1800 6 7\n1900 7 5\n", json!({ "edge_columns": ["2", "3"] }), "5-6 5-7 6-7"),
        ("a knows b\nb knows c\nc likes a\n", json!({ "edge_columns": ["1", "3"] }), "a-b a-c b-c"),
        ("0,1\nann,bo\nbo,cy\n", json!({}), "ann-bo bo-cy"),
        ("0,1\n1,0\n1,2\n", json!({}), "0-1 1-2"),
        ("0 1\n0 5\n", json!({ "header": true }), "0-5"),
        ("u,v\n1,2\n2,3\nTotal,5\n", json!({ "ignore": ["edges.csv:4"] }), "1-2 2-3"),
        ("0,1,0\n1,0,1\n0,1,0\n", json!({}), "0-1 1-2"),
        (",a,b,c\na,0,2,0\nb,2,0,1\nc,0,1,0\n", json!({}), "a-b b-c"),
        ("a,b\nb,c\nfrom,to\nto,a\n", json!({ "header": false }), "a-b a-to b-c from-to"),
    ] {
        assert_reads(write_files(&[("edges.csv", edges)]).path(), &flags, expected);
    }
    assert_reads(write_files(&[("edges.txt", "0 1\n0 5\n")]).path(), &json!({}), "0-1 0-5");
}

#[test]
fn node_tables_of_the_same_kinds_give_the_intended_graph() {
    for (nodes, flags, expected) in [
        ("# id label\n0 a\n1 b\n2 a\n", json!({}), "[a b a]"),
        (
            "\"label\" \"f\"\n\"0\" \"a\" 5\n\"1\" \"b\" 6\n\"2\" \"a\" 7\n",
            json!({}),
            "[a b a] [5.0, 6.0, 7.0]",
        ),
        ("f,paper_id,label\n7,2,c\n5,0,a\n6,1,b\n", json!({}), "[a b c] [5.0, 6.0, 7.0]"),
        ("label,f\na,0.5\nb,1.5\na,2.5\n", json!({}), "[a b a] [0.5, 1.5, 2.5]"),
        (
            "id,x,y\n0,[1 2],0\n1,[3 4],1\n2,[5 6],0\n",
            json!({}),
            "[0 1 0] [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]",
        ),
        (
            "id,x,y\n0,0.5,0\n1,1.5,1\n2,2.5,0\n",
            json!({ "label_column": "y" }),
            "[0 1 0] [0.5, 1.5, 2.5]",
        ),
        (
            "id,label,label_id,created_at\n0,a,0,1700000000\n1,b,1,1700000001\n2,a,0,1700000002\n",
            json!({}),
            "[a b a]",
        ),
        (
            "row,id,label,userid,day\n1,0,a,7,20250101\n2,1,b,9,20250102\n3,2,a,8,20241231\n",
            json!({}),
            "[a b a]",
        ),
        ("id,label\n0,0\n1,-100\n2,2\n", json!({}), "[0 _ 2]"),
        ("id,label\n0,0\n1,-999\n2,2\n", json!({ "missing_labels": ["-999"] }), "[0 _ 2]"),
        ("id,label\n0,EU\n1,NA\n2,APAC\n", json!({ "missing_labels": [""] }), "[EU NA APAC]"),
        ("id,f\n0,1\n1,\n2,4\n", json!({ "impute": "mean" }), "[1.0, 2.5, 4.0]"),
        ("id,f\n0,1\n1,NA\n2,4\n", json!({ "impute": "median" }), "[1.0, 1.0, 4.0]"),
        ("id;f\n0;1.200,5\n1;3\n2;4\n", json!({}), "[1200.5, 3.0, 4.0]"),
        ("id;f\n0;1 200\n1;3\n2;4\n", json!({ "decimal_mark": "comma" }), "[1200.0, 3.0, 4.0]"),
        ("id,f\n0,1\n1,2\n2,3\nAlle,6\n", json!({ "ignore": ["nodes.csv:5"] }), "[1.0, 2.0, 3.0]"),
    ] {
        let directory = write_files(&[PATH_EDGES, ("nodes.csv", nodes)]);
        assert_reads(directory.path(), &flags, &format!("0-1 1-2 {expected}"));
    }
}

#[test]
fn export_with_named_columns_keeps_its_schema() {
    let directory = write_files(&[
        (
            "edges.csv",
            "src_account,dst_account,timestamp\nx,y,2026-01-31 13:00:02\ny,z,2026-02-01 09:00:00\n",
        ),
        (
            "nodes.csv",
            "account_id,age,country,device,opened,is_fraud,part\nx,9,NA,web,2025-05-15,0,train\ny,,US,,2025-05-16,1,val\nz,3,US,ios,2025-05-17,0,test\n",
        ),
    ]);
    let mut flags = json!({ "label_column": "is_fraud", "impute": "zero" });
    let notes = load_graph(directory.path(), &flags).unwrap().notes.join("; ");
    assert!(
        notes.contains("columns country / device of nodes.csv (text; --categorical-columns"),
        "{notes}"
    );
    assert!(notes.contains("opened of nodes.csv (dates are not features)"), "{notes}");

    flags["categorical_columns"] = json!(["country", "device"]);
    let dataset = load_graph(directory.path(), &flags).unwrap();
    let names = ["age", "country=NA", "country=US", "device=", "device=ios", "device=web"];
    assert_eq!(dataset.schema().feature_names, names);
    assert_eq!(
        dataset.schema().one_hot_groups[1],
        OneHotGroup { name: "device".into(), start: 3, end: 6 }
    );
    assert_eq!(
        dataset.graph().features().dense_rows(&[1]).as_slice(),
        [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]
    );
    assert_eq!(dataset.splits(), [[vec![0], vec![1], vec![2]]]);
    let columns = dataset.inputs.iter().filter(|input| input.source == "nodes.csv");
    let roles = [
        Role::Id,
        Role::Features,
        Role::OneHot,
        Role::OneHot,
        Role::Ignored,
        Role::Labels,
        Role::Split,
    ];
    assert_eq!(Vec::from_iter(columns.map(|input| input.role)), roles);
    assert_eq!(json!(dataset.compute_summary())["feature_names"], json!(names));

    let path = directory.path().join("copy.npz");
    io::save_dataset(&dataset, &path).unwrap();
    assert_eq!(read_dataset(&path).unwrap().schema(), dataset.schema());
}

#[test]
fn unused_files_and_flags_are_reported() {
    let users = ("users.csv", "id,label\n0,a\n1,b\n2,a\n");
    let directory = write_files(&[PATH_EDGES, users, ("README.md", "")]);
    assert_reads(directory.path(), &json!({ "nodes": "users.csv" }), "0-1 1-2 [a b a]");
    let dataset = load_graph(directory.path(), &json!({ "ignore": ["users.csv"] })).unwrap();
    assert!(dataset.notes.iter().any(|note| note.contains("files README.md / users.csv")));
    for (flags, cause) in [
        (json!({ "impute": "mean" }), "--impute has no effect"),
        (json!({ "ignore": ["typo"] }), "--ignore typo matches no"),
    ] {
        let message =
            load_graph(&directory.path().join("edges.csv"), &flags).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn json_split_holds_indices_or_ids() {
    let directory = write_files(&[
        ("edges.csv", "source,target\na,b\nb,c\n"),
        ("nodes.csv", "id,label\nc,x\nb,y\na,x\n"),
        ("split_by_id.json", r#"{"train": ["a"], "valid": ["b"], "test": ["c"], "seed": 1}"#),
        ("split_by_index.json", r#"{"idx_train": [2], "idx_val": [1], "idx_test": [0]}"#),
        ("split_partial.json", r#"{"train_mask": [false, false, true], "test": [0]}"#),
    ]);
    let dataset = read_dataset(directory.path()).unwrap();
    assert_eq!(dataset.splits(), vec![[vec![2], vec![1], vec![0]]; 3]);
    for name in ["split_by_id.json", "split_by_index.json", "split_partial.json"] {
        let split = io::read_split(&directory.path().join(name), &dataset).unwrap();
        assert_eq!(split, Split::from_stored(&dataset, 0).unwrap());
    }
}
