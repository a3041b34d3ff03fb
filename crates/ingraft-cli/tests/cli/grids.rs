//! Grids that are interrupted, sharded or invalid.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use super::Sandbox;

const GRID: &str = r#"
seeds = [0, 1, 2]
[settings]
graph = "g.npz"
[[grid]]
command = "inject"
attack = ["random", "afgsm"]
ratio = [0.1, 0.2]
[[chart]]
kind = "curve"
metric = "target_accuracy"
x = "ratio"
series = "attack"
"#;

impl Sandbox {
    fn with_grid(text: &str) -> Self {
        let scratch = Self::new();
        fs::write(scratch.0.path().join("mine.toml"), text).unwrap();
        scratch
    }

    /// Every file of a grid's directory, with its content.
    fn read_grid_files(&self, directory: &str) -> Vec<(String, Vec<u8>)> {
        let cells = self
            .list_directory(&format!("{directory}/cells"))
            .into_iter()
            .map(|name| format!("cells/{name}"));
        let names =
            self.list_directory(directory).into_iter().filter(|name| name != "cells").chain(cells);
        names.map(|name| (name.clone(), self.read_file(&format!("{directory}/{name}")))).collect()
    }
}

#[test]
fn killed_or_sharded_grid_writes_identical_files() {
    let scratch = Sandbox::with_grid(GRID);
    scratch.run_successfully("run mine.toml --out whole --threads 1");
    assert_eq!(
        scratch.list_directory("whole"),
        ["cells", "grid.toml", "report.html", "results.csv", "results.tex"]
    );

    for cells in [1, 4, 7] {
        let mut child = scratch
            .create_command("run mine.toml --out killed")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let stored =
            || fs::read_dir(scratch.0.path().join("killed/cells")).map_or(0, Iterator::count);
        while stored() < cells && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    scratch.run_successfully("run mine.toml --out killed");
    assert!(scratch.read_grid_files("killed") == scratch.read_grid_files("whole"));

    let shards = [1, 2].map(|part| {
        scratch
            .create_command(&format!("run mine.toml --out split --shard {part}/2"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    });
    assert!(shards.into_iter().all(|shard| shard.unwrap().wait().unwrap().success()));
    scratch.run_successfully("report split");
    assert!(scratch.read_grid_files("split") == scratch.read_grid_files("whole"));
}

#[cfg(target_os = "linux")]
#[test]
fn grid_resumes_after_disk_full_error() {
    let scratch = Sandbox::with_grid(GRID);
    scratch.run_successfully("run mine.toml --seeds 1 --out whole");
    scratch.run_successfully("run mine.toml --seeds 1 --out full");
    let cell = scratch.0.path().join("full/cells").join(&scratch.list_directory("full/cells")[0]);
    fs::remove_file(&cell).unwrap();
    std::os::unix::fs::symlink("/dev/full", cell.with_extension("json.part")).unwrap();
    let (status, _, error) = scratch.run_command("run mine.toml --seeds 1 --out full");
    assert!(status == 1 && error.contains("No space left"), "{error}");
    scratch.run_successfully("run mine.toml --seeds 1 --out full");
    assert!(scratch.read_grid_files("full") == scratch.read_grid_files("whole"));
}

#[test]
fn failed_cell_is_recorded_and_others_continue() {
    let scratch = Sandbox::with_grid(&GRID.replace("\"g.npz\"", "[\"gone.npz\", \"g.npz\"]"));
    let (status, out, error) = scratch.run_command("run mine.toml --seeds 1");
    assert!(
        status == 1 && error.contains("4 of 8 cells failed") && out.contains("no such file"),
        "{error}"
    );
    assert_eq!(scratch.list_directory("runs/mine/cells").len(), 8);

    scratch.run_successfully("data generate --nodes 200 --seed 1 --out gone.npz");
    scratch.run_successfully("run mine.toml --seeds 1");
    assert!(scratch.list_directory("runs/mine/cells").iter().all(|name| !name.contains("failed")));
    assert!(scratch.run_successfully("run mine.toml --dry-run").contains("24 cells, about"));
}

#[test]
fn invalid_grid_file_error_names_the_cause() {
    for (from, to, cause) in [
        ("ratio = [", "ration = [", "no setting is called ration"),
        ("seeds", "seed", "line 2: unknown field `seed`"),
        ("\"afgsm\"", "\"fgsm\"", "attack: unknown variant `fgsm`"),
        ("0.2]", "20]", "--ratio is 20"),
        ("x = \"ratio\"", "x = \"budget\"", "a chart is over budget"),
        ("command = \"inject\"", "", "needs a command"),
    ] {
        let scratch = Sandbox::with_grid(&GRID.replace(from, to));
        let (status, _, error) = scratch.run_command("run mine.toml");
        assert!(status == 2 && error.contains(cause) && error.lines().count() == 1, "{error}");
        assert_eq!(scratch.list_directory("."), ["g.npz", "mine.toml"]);
    }
    let scratch = Sandbox::with_grid(GRID);
    scratch.run_successfully("train g.npz --method supervised --out taken");
    assert!(
        scratch.run_command("run mine.toml --out taken").2.contains("not from this experiment")
    );
}

#[test]
fn shipped_experiments_are_listed_and_printed() {
    let scratch = Sandbox::new();
    assert!(scratch.run_successfully("reproduce").lines().count() > 20);
    assert!(scratch.run_successfully("reproduce gcba-table1 --print").contains("gcba_table = 1"));
    assert_eq!(scratch.run_command("reproduce gcba-table1 --datasets pubmed").0, 2);
}
