//! The real program, run in a temporary directory.

mod cuda;
mod data;
mod deployment;
mod downloads;
mod grids;
mod overwrites;
mod records;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const SHORT_RUN: &str = "--width 8 --epochs 2 --attack-epochs 2";

/// A directory with a small graph, `g.npz`, and the address of a mock download server.
struct Sandbox(TempDir, String);

impl Sandbox {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap(), downloads::start_server(|_| Vec::new()));
        scratch.run_successfully("data generate --nodes 200 --features 50 --out g.npz");
        scratch
    }

    fn create_command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ingraft"));
        command.args(line.split(' ')).current_dir(&self.0).env("INGRAFT_DATA", "data");
        command
            .env("XDG_CACHE_HOME", self.0.path())
            .env("INGRAFT_MIRROR", &self.1)
            .env("NO_PROXY", "*");
        command
    }

    /// The exit status, standard output and standard error.
    fn run_command(&self, line: &str) -> (i32, String, String) {
        let output = self.create_command(line).output().unwrap();
        let [out, error] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), out, error)
    }

    #[track_caller]
    fn run_successfully(&self, line: &str) -> String {
        let (status, out, error) = self.run_command(line);
        assert_eq!(status, 0, "{line}: {error}");
        out
    }

    fn list_directory(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(directory)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    fn write_file(&self, name: &str, content: &str) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read_file(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }
}

#[test]
fn audit_prints_report_path() {
    let scratch = Sandbox::new();
    let out = scratch.run_successfully(&format!("audit {SHORT_RUN}"));
    let report = out.lines().last().unwrap().strip_prefix("Report: ").unwrap();
    assert!(
        out.starts_with("Clean model")
            && String::from_utf8(scratch.read_file(report)).unwrap().contains("<svg")
    );
}

#[test]
fn json_output_equals_record_and_has_documented_keys() {
    let scratch = Sandbox::new();
    let common = [
        "classifier.safetensors",
        "encoder.safetensors",
        "graph.npz",
        "report.html",
        "result.json",
        "split.npz",
    ];
    for (command, keys, extra) in [
        ("train g.npz --method supervised", "accuracy", None),
        (
            "inject g.npz --attack random",
            "target_accuracy_clean target_accuracy other_accuracy",
            Some("poisoned.npz"),
        ),
        (
            "backdoor g.npz --adversary natural --epochs 2",
            "asr fr accuracy accuracy_drop asr_on_clean_encoder",
            Some("trigger.npy"),
        ),
    ] {
        let directory = &command[..5];
        let out = scratch.run_successfully(&format!(
            "{command} --json --seed 3 --threads 1 --device cpu --out {directory}"
        ));
        assert_eq!(out.as_bytes(), scratch.read_file(&format!("{directory}/result.json")));
        let record: Value = serde_json::from_str(&out).unwrap();
        assert_eq!((&record["format"], &record["settings"]["seed"]), (&1.into(), &3.into()));
        assert!(keys.split(' ').all(|key| record["metrics"][key].is_number()), "{out}");
        let mut expected = Vec::from_iter(common.into_iter().chain(extra));
        expected.sort_unstable();
        assert_eq!(scratch.list_directory(directory), expected);
    }
    let info: Value =
        serde_json::from_str(&scratch.run_successfully("data info g.npz --json")).unwrap();
    assert_eq!(
        ["nodes", "features", "classes"].map(|key| info["metrics"][key].as_u64().unwrap()),
        [200, 50, 4]
    );
}

#[test]
fn evade_lists_victims_by_id_as_safe_text() {
    let scratch = Sandbox::new();
    let nodes = (0..200).map(|node| {
        let (label, plan) = (["fraud", "legit"][node % 2], ["free", "paid", "trial"][node % 3]);
        format!("=u{node},{label},{},{plan}\n", (node % 2) as f32 - (node % 7) as f32 / 5.0)
    });
    let edges = (0..200).map(|node| format!("=u{node},=u{}\n", (node + 2) % 200));
    let write_table = |name, header: &str, rows: String| {
        fs::write(scratch.0.path().join(name), format!("{header}\n{rows}")).unwrap();
    };
    write_table("nodes.csv", "id,label,age,plan", nodes.collect());
    write_table("edges.csv", "source,target", edges.collect());
    let evade = "evade edges.csv --nodes nodes.csv --categorical-columns plan --method supervised \
                 --victim-class fraud --injected-nodes 4 --fixed-columns plan --out";
    let out = scratch.run_successfully(&format!("{evade} run"));
    assert!(out.contains("\nage ") && !out.contains("plan"), "{out}");
    let table = String::from_utf8(scratch.read_file("run/nodes.csv")).unwrap();
    assert!(table.starts_with("id,class,clean_margin,fewest_nodes\n'=u"), "{table}");
    assert!(scratch.list_directory("run").contains(&"triggers.npz".to_owned()));
    let (status, _, error) = scratch.run_command(&format!("{evade} ."));
    assert!(status == 1 && error.contains("already holds a nodes.csv"), "{error}");
}

#[test]
fn gate_sets_exit_status() {
    let scratch = Sandbox::new();
    scratch.run_successfully("data generate --nodes 500 --features 50 --classes 2 --out large.npz");
    let audit = "audit large.npz --threats natural --width 32 --epochs 20 --attack-epochs 5";
    assert_eq!(scratch.run_command(&format!("{audit} --max-asr 0")).0, 3);
    assert_eq!(scratch.run_command(&format!("{audit} --max-asr 1")).0, 0);
    assert_eq!(scratch.run_command(&format!("{audit} --max-drop 1")).0, 2);
    let (status, out, error) =
        scratch.run_command(&format!("{audit} --max-asr 1 --scored-nodes 9"));
    assert!(status == 1 && out.contains("Report: ") && error.contains("inconclusive"), "{error}");
}

#[test]
fn invalid_input_prints_one_line_and_writes_nothing() {
    let scratch = Sandbox::new();
    fs::write(scratch.0.path().join("cut.npz"), &scratch.read_file("g.npz")[..900]).unwrap();
    for (line, status, advice) in [
        ("train missing.npz", 1, "missing.npz: no such file"),
        ("train cut.npz", 1, "cut.npz: is not a complete zip archive"),
        ("data fetch iris", 2, "choose one of cora"),
        ("data info g.npz --width 3", 2, "--width has no effect"),
        ("data info g.npz --id-column id", 2, "--id-column has no effect"),
        ("data convert g.npz --out g.xlsx", 2, "a directory for tables"),
        ("train g.npz --split 0", 2, "came with 0 splits"),
        ("train g.npz --out g.npz/inside", 1, "choose another --out"),
        ("inject g.npz --target-class cat", 2, "choose one of 0, 1, 2, 3"),
        ("inject g.npz --target-class 1 --base-class 1", 2, "choose another --base-class"),
        ("inject g.npz --ratio 0.001", 2, "rounds to none; raise it"),
        ("inject g.npz --attack gcba", 2, "ingraft backdoor"),
        ("inject g.npz --attack random --alpha 1", 2, "--alpha has no effect"),
        ("audit g.npz --budget 0.001", 2, "rounds to none; raise it"),
        ("audit g.npz --attack nicki", 2, "--attack has no effect"),
        ("backdoor g.npz --adversary natural --budget NaN", 2, "give a number from 0 to 1"),
        ("train g.npz --width 0", 2, "--width is 0"),
        ("data generate --nodes 99999999999 --out big.npz", 2, "the limit"),
    ] {
        let (actual_status, out, error) = scratch.run_command(line);
        assert!(
            actual_status == status
                && out.is_empty()
                && error.lines().count() == 1
                && error.contains(advice),
            "{line}: {actual_status}, {error}"
        );
    }
    assert_eq!(scratch.list_directory("."), ["cut.npz", "g.npz"]);
}

#[test]
fn neither_another_run_nor_an_input_is_overwritten() {
    let scratch = Sandbox::new();
    let train = "train g.npz --method supervised --out run";
    scratch.run_successfully(train);
    let before = scratch.read_file("run/result.json");
    scratch.run_successfully(train);
    assert_eq!(scratch.run_command(&format!("{train} --seed 1")).0, 1);
    assert_eq!(scratch.read_file("run/result.json"), before);

    scratch.run_successfully("data generate --out mine/graph.npz");
    assert!(
        scratch
            .run_command("train mine/graph.npz --out mine")
            .2
            .contains("already holds a graph.npz")
    );
    assert_eq!(scratch.run_command("data generate --seed 1 --out mine/graph.npz").0, 1);
}

#[test]
fn converted_tables_give_identical_metrics() {
    let scratch = Sandbox::new();
    scratch.run_successfully("data convert g.npz --out tables");
    let separate_files =
        "tables/edges.csv --nodes tables/nodes.csv --features tables/features.npy --label-column 2";
    let [first, second, third] = ["g.npz", "tables", separate_files].map(|graph| {
        let out = scratch.run_successfully(&format!("train {graph} --method supervised --json"));
        serde_json::from_str::<Value>(&out).unwrap()["metrics"].take()
    });
    assert!(first == second && first == third);
}

/// The peak resident memory of `command` in kilobytes, as last polled before it exited.
#[cfg(target_os = "linux")]
fn measure_peak_memory(mut command: Command) -> usize {
    let (mut child, mut peak) =
        (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let seen = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok()
        });
        peak = seen.unwrap_or(peak);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success() && peak > 0);
    peak
}

#[cfg(target_os = "linux")]
#[test]
fn memory_is_independent_of_step_count() {
    let scratch = Sandbox::new();
    scratch.run_successfully("data generate --nodes 2000 --out large.npz");
    for (command, step_count) in [
        ("backdoor g.npz --adversary crafting --epochs 20 --attack-epochs", 1000),
        ("inject g.npz --attack bilevel --attack-epochs", 1000),
        // A single thread never gets to the tasks that it spawns.
        ("train large.npz --method cca-ssg --width 8 --threads 1 --epochs", 200),
    ] {
        let [few, many] = [10, step_count].map(|steps| {
            measure_peak_memory(scratch.create_command(&format!("{command} {steps}")))
        });
        // The allocator frees huge pages after a delay, so the peak varies by a few of them.
        assert!(many < few + 16_000, "{command}: {few} and {many} kB");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn info_nce_on_50_000_nodes_stays_in_bounded_memory() {
    let scratch = Sandbox::new();
    scratch.run_successfully("data generate --nodes 50000 --out big.npz");
    // The whole matrix of similarities would take 40 GB.
    assert!(
        measure_peak_memory(
            scratch.create_command("train big.npz --width 16 --epochs 1 --negatives 50000")
        ) < 1_000_000
    );
}

#[cfg(unix)]
#[test]
fn interrupt_leaves_no_files() {
    let scratch = Sandbox::new();
    let mut child = scratch
        .create_command("audit g.npz --epochs 100000")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The first line comes when the work starts.
    let mut error = BufReader::new(child.stderr.take().unwrap());
    error.read_line(&mut String::new()).unwrap();
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(scratch.list_directory("."), ["g.npz"]);
}
