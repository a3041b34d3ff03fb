//! What `data info` prints.

use std::fs;
use std::path::Path;

use super::Sandbox;

#[test]
fn info_shows_roles_ids_and_class_sizes() {
    let scratch = Sandbox::new();
    fs::write(scratch.0.path().join("e.csv"), "src,dst\nann,bo\n").unwrap();
    fs::write(scratch.0.path().join("n.csv"), "id,age,city,y\nbo,3,Rome,p\nann,4,Oslo,q\n")
        .unwrap();
    let output = scratch.run_successfully("data info e.csv --nodes n.csv");
    for expected in
        ["bo, ann", "p: 1, q: 1", "source: src", "features: age", "ignored: city", "labels: y"]
    {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn damaged_parquet_prints_one_error_line() {
    let scratch = Sandbox::new();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../ingraft/tests/files/damaged.parquet");
    fs::copy(path, scratch.0.path().join("edges.parquet")).unwrap();
    let (status, _, error) = scratch.run_command("data info edges.parquet");
    // This wording appears only when the decoder panicked.
    let expected = "error: edges.parquet: is not a readable Parquet file (damaged data or an \
                    unsupported type); save it again\n";
    assert_eq!((status, error.as_str()), (1, expected));
}
