//! The readers, on the files that `tests/files/make.py` wrote with NumPy and SciPy.

use std::fs;

use ingraft::graph::{Dataset, FeatureKind, Graph};
use ingraft::io;
use ingraft::tensor::{Matrix, Seed};

use super::{get_fixture_path, read_dataset};

fn create_expected_dataset() -> Dataset {
    let rows = [1, 0, 0, 0, 2, 0, 1, 0, 3, 0, 0, 0, 0, 1, 1, 5, 0, 0].map(|value| value as f32);
    let graph = Graph::new(
        6,
        &[(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)],
        Some(Matrix::from_slice(6, 3, &rows).into()),
    );
    Dataset::new("expected", graph.unwrap(), &[0, 0, 1, 1, 2, 2].map(Some)).unwrap()
}

#[test]
fn every_format_gives_the_same_graph() {
    for name in [
        "plain.npz",
        "messy.npz",
        "compressed.mat",
        "dense.mat",
        "planetoid",
        "reddit",
        "reddit.zip",
        "geometric.npz",
        "pickled.npz",
        "named.npz",
        "parquet",
        "graph.graphml",
        "ogb",
        "scipy",
        "graph.gml",
        "graph.xlsx",
        "renamed.mat",
        "data.pt",
        "sparse.pt",
    ] {
        assert_eq!(
            read_dataset(&get_fixture_path(name)).unwrap().compute_summary().sha256,
            create_expected_dataset().compute_summary().sha256,
            "{name}"
        );
    }
}

#[test]
fn normalization_is_reported_in_notes() {
    assert!(read_dataset(&get_fixture_path("plain.npz")).unwrap().notes.is_empty());
    let notes = [
        "made 4 one-way edges undirected",
        "dropped 1 self-loops",
        "ignored the edge weights",
        "ignored array metadata of messy.npz",
    ];
    assert_eq!(read_dataset(&get_fixture_path("messy.npz")).unwrap().notes, notes);
}

#[test]
fn classes_keep_the_users_labels() {
    assert_eq!(read_dataset(&get_fixture_path("dense.mat")).unwrap().classes(), ["1", "2", "3"]);
}

#[test]
fn ids_class_names_and_splits_round_trip_through_every_format() {
    let (named, directory) =
        (read_dataset(&get_fixture_path("named.npz")).unwrap(), tempfile::tempdir().unwrap());
    let describe = |dataset: &Dataset| {
        let ids = Vec::from_iter((0..6).map(|node| dataset.get_id(node).to_string()));
        (
            ids,
            dataset.classes().to_vec(),
            dataset.splits().to_vec(),
            dataset.compute_summary().sha256,
        )
    };
    assert_eq!(describe(&named).0, ["Zoë", "=1+1", "007", "7", "a,b", "-x"]);
    assert_eq!(named.classes(), ["ant", "bee", "cat"]);
    assert_eq!(named.splits(), [[vec![0, 4], vec![2], vec![1, 3, 5]]]);
    for path in ["copy.npz", "tables"].map(|name| directory.path().join(name)) {
        io::save_dataset(&named, &path).unwrap();
        assert_eq!(describe(&read_dataset(&path).unwrap()), describe(&named));
    }
    let nodes = fs::read_to_string(directory.path().join("tables/nodes.csv")).unwrap();
    assert!(nodes.contains("\n'=1+1,"), "a spreadsheet would run this id");
    for name in ["geometric.npz", "ogb", "parquet", "data.pt"] {
        assert_eq!(
            read_dataset(&get_fixture_path(name)).unwrap().splits(),
            named.splits(),
            "{name}"
        );
    }
}

#[test]
fn split_accepts_indices_or_masks() {
    let split = io::read_split(&get_fixture_path("split.npz"), &create_expected_dataset()).unwrap();
    assert_eq!(
        [split.train.nodes, split.validation.nodes, split.test.nodes],
        [vec![0, 4], vec![2], vec![1, 3, 5]]
    );
}

#[test]
fn invalid_file_error_has_name_and_cause() {
    for (name, cause) in [
        ("negative_weight.npz", "row 2, column 3 has weight -1"),
        ("nan_feature.npz", "feature 0 of node 5 is NaN"),
        ("short_labels.npz", "6 nodes but 5 labels"),
        ("far_index.npz", "entry in column 6"),
        ("huge_shape.npz", "the limit"),
        ("hostile.npz", "posix.system"),
        ("split.npz", "no adjacency matrix"),
        ("make.py", "unknown format"),
    ] {
        let message = read_dataset(&get_fixture_path(name)).unwrap_err().to_string();
        assert!(
            message.contains(name) && message.contains(cause) && !message.contains('\n'),
            "{message}"
        );
    }
}

#[test]
fn saved_dataset_round_trips() {
    let directory = tempfile::tempdir().unwrap();
    for kind in [FeatureKind::Binary, FeatureKind::Continuous, FeatureKind::None] {
        let (dataset, path) =
            (super::generate_tiny_dataset(kind), directory.path().join(format!("{kind}.npz")));
        io::save_dataset(&dataset, &path).unwrap();
        assert_eq!(
            read_dataset(&path).unwrap().compute_summary().sha256,
            dataset.compute_summary().sha256
        );
        io::save_dataset(&dataset, &path).unwrap();
        assert!(
            io::save_dataset(&create_expected_dataset(), &path).is_err(),
            "another graph must not replace it"
        );
    }
}

/// Truncated files must be refused. Changed bytes may go unnoticed, but must never cause a panic.
#[test]
fn corrupted_files_never_panic() {
    let directory = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(get_fixture_path("planetoid")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), directory.path().join(entry.file_name())).unwrap();
    }
    let parts = ["planetoid/ind.tiny.allx", "planetoid/ind.tiny.ty", "planetoid/ind.tiny.graph"];
    for name in [
        "plain.npz",
        "pickled.npz",
        "dense.mat",
        "compressed.mat",
        "reddit.zip",
        "data.pt",
        "graph.xlsx",
    ]
    .into_iter()
    .chain(parts)
    {
        let (original, path) = (
            fs::read(get_fixture_path(name)).unwrap(),
            directory.path().join(get_fixture_path(name).file_name().unwrap()),
        );
        let read = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            read_dataset(if parts.contains(&name) { directory.path() } else { &path })
        };
        assert!(read(b"<!doctype html><title>404</title>").is_err(), "{name}");
        for trial in 0..300 {
            let draw = |index, below: usize| {
                (Seed::new(trial).draw_uniform(index) * below as f32) as usize
            };
            // A MAT file that ends between two variables is a valid file of fewer variables.
            let truncated = read(&original[..draw(0, original.len())]);
            assert!(truncated.is_err() || name.ends_with("mat"), "{name}, trial {trial}");
            let mut changed = original.clone();
            changed[draw(1, original.len())] = draw(2, 256) as u8;
            drop(read(&changed));
        }
        assert!(read(&original).is_ok());
    }
}

#[test]
fn matrix_market_layouts_give_the_same_edges() {
    for name in ["symmetric.mtx", "general.mtx", "dense.mtx"] {
        assert_eq!(
            read_dataset(&get_fixture_path(name)).unwrap().graph().adjacency(),
            create_expected_dataset().graph().adjacency()
        );
    }
}

#[test]
fn malformed_text_formats_are_refused_with_their_line() {
    const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";
    let directory = tempfile::tempdir().unwrap();
    for (name, text, cause) in [
        ("g.mtx", format!("{BANNER}2 2 1\n0 1 1\n"), "line 3: entry (0, 1) is outside"),
        ("g.mtx", format!("{BANNER}2 2 99999999999\n1 2 1\n"), "has 1 of its 99999999999 entries"),
        ("g.mtx", format!("{BANNER}9999999 9999999 0\n"), "the limit"),
        ("g.gml", "graph [\nnode [ label 1 ] ]".into(), "line 2: expected one id"),
        ("g.gml", format!("graph [ a {}", "[ a ".repeat(100_000)), "never closed"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
        let message = read_dataset(&directory.path().join(name)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
