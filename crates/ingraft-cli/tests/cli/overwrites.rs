//! No command replaces a user's file or another run, even when processes start together.

use std::process::Stdio;

use super::Sandbox;

const GRID: &str = "title = 'A'\n[settings]\ngraph = 'g.npz'\ncommand = 'train'\nmethod = 'supervised'\nepochs = 2\n";
const TRAIN: &str = "train g.npz --method supervised --epochs 1 --threads 1";

impl Sandbox {
    /// Starts both commands at once, and returns whether each succeeded.
    fn run_concurrently(&self, lines: [String; 2]) -> [bool; 2] {
        let spawn = |line: String| {
            self.create_command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        lines.map(spawn).map(|mut child| child.wait().unwrap().success())
    }
}

#[test]
fn grid_refuses_to_replace_user_files() {
    for name in ["results.csv", "results.tex", "report.html"] {
        let scratch = Sandbox::new();
        scratch.write_file("grid.toml", GRID);
        scratch.write_file(name, "user content");
        for line in ["run grid.toml --out .", "report ."] {
            let (status, _, error) = scratch.run_command(line);
            assert!(status == 1 && error.contains(name), "{line}: {error}");
            assert_eq!(scratch.read_file(name), b"user content");
            assert_eq!(scratch.list_directory("."), ["g.npz", "grid.toml", name]);
        }
    }
}

#[test]
fn edited_grid_keeps_the_previous_file() {
    let scratch = Sandbox::new();
    scratch.write_file("grid.toml", GRID);
    scratch.write_file("edited.toml", &GRID.replace('2', "3"));
    assert!(
        scratch.run_command("run edited.toml --out .").2.contains("grid.toml that is not from")
    );
    assert_eq!(scratch.read_file("grid.toml"), GRID.as_bytes());

    scratch.run_successfully("run grid.toml --out out");
    scratch.run_successfully("run edited.toml --out out");
    let backup =
        scratch.list_directory("out/cells").into_iter().find(|name| name.ends_with(".toml"));
    assert_eq!(scratch.read_file(&format!("out/cells/{}", backup.unwrap())), GRID.as_bytes());
}

#[test]
fn run_refuses_to_replace_user_report() {
    let (scratch, train) = (Sandbox::new(), format!("{TRAIN} --out out"));
    for line in [&train, &train, "report out"] {
        scratch.run_successfully(line);
    }
    scratch.write_file("out/report.html", "user content");
    assert!([&train, "report out"].iter().all(|line| scratch.run_command(line).0 == 1));
    assert_eq!(scratch.read_file("out/report.html"), b"user content");
}

#[test]
fn one_of_two_concurrent_grids_succeeds() {
    let scratch = Sandbox::new();
    scratch.write_file("0.toml", GRID);
    scratch.write_file("1.toml", &GRID.replace("'A'", "'B'"));
    for trial in 0..10 {
        let succeeded = scratch
            .run_concurrently([0, 1].map(|index| format!("run {index}.toml --out out{trial}")));
        assert_ne!(succeeded[0], succeeded[1]);
        let expected = scratch.read_file(&format!("{}.toml", usize::from(succeeded[1])));
        assert_eq!(scratch.read_file(&format!("out{trial}/grid.toml")), expected);
    }
}
