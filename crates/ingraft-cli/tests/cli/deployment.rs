//! A saved certified model and the cleaning of a graph, from the command line.

use std::fs;

use super::Sandbox;

#[test]
fn a_saved_model_predicts_by_id_and_overwrites_nothing() {
    let scratch = Sandbox::new();
    let write_file = |name, text: &str| fs::write(scratch.0.path().join(name), text).unwrap();
    let edges = String::from_iter((0..60).map(|node| format!("n{node},n{}\n", (node + 2) % 60)));
    let nodes = String::from_iter((0..60).map(|node| {
        format!("n{node},{},{},{}\n", node % 2 * 5 + node % 3, node % 5, ["ham", "spam"][node % 2])
    }));
    write_file("edges.csv", &format!("source,target\n{edges}"));
    write_file("nodes.csv", &format!("id,links,age,label\n{nodes}"));
    scratch
        .run_successfully("certify edges.csv --nodes nodes.csv --defense bounded-logits --out run");

    write_file("new-edges.csv", "source,target\nann,bob\ncat,dan\n");
    write_file("new.csv", "id,age,links\nann,1,6\nbob,2,7\ncat,1,0\ndan,2,1\n");
    let predict = "predict new-edges.csv --nodes new.csv --classifier run/certified.safetensors";
    scratch.run_successfully(&format!("{predict} --edges 2 --out out.csv"));
    let table = String::from_utf8(scratch.read_file("out.csv")).unwrap();
    let starts = [
        "id,predicted,radius,certified_any_edge",
        "ann,spam,",
        "bob,spam,",
        "cat,ham,",
        "dan,ham,",
    ];
    assert!(table.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{table}");

    assert_eq!(scratch.run_command(&format!("{predict} --out new.csv")).0, 1);
    let (status, _, error) =
        scratch.run_command("predict g.npz --classifier edges.csv --out other.csv");
    assert!(status == 1 && error.contains("edges.csv"), "{error}");
}

#[test]
fn clean_writes_the_graph_that_the_defense_trains_on() {
    let scratch = Sandbox::new();
    let defense = "--defense jaccard --jaccard-threshold 0.2";
    let trained =
        scratch.run_successfully(&format!("train g.npz {defense} --width 8 --epochs 1 --json"));
    let removed =
        &serde_json::from_str::<serde_json::Value>(&trained).unwrap()["metrics"]["removed_edges"];
    let summary = scratch.run_successfully(&format!("data clean g.npz {defense} --out c.npz"));
    assert!(removed != 0 && summary.contains(&format!("removed {removed} edges")), "{summary}");
    let (status, _, error) =
        scratch.run_command("data clean g.npz --defense label-check --out d.npz");
    assert!(status == 2 && error.contains("--split"), "{error}");
}
