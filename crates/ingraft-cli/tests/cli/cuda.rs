//! `--device cuda` and `doctor`, with `cuda_mock.cpp` in place of NVIDIA's libraries.

#![cfg(target_os = "linux")]

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ingraft::model::Import;
use ingraft::tensor::{GpuInfo, Module};
use serde_json::Value;

use super::Sandbox;

/// The directory of the mock's libraries, and of the kernels that it has compiled.
static MOCK_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-mock");
    let _ = std::fs::remove_dir_all(&directory);
    std::fs::create_dir_all(&directory).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/cuda_mock");
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-o", "libcuda.so"]);
    compiler.arg(format!("-DMOCK_DIRECTORY={directory:?}"));
    compiler.args([format!("-DTHREADS_HEADER=\"{source}_threads.h\""), format!("{source}.cpp")]);
    assert!(compiler.current_dir(&directory).status().unwrap().success());
    for name in ["libcublas.so", "libnvrtc.so"] {
        std::os::unix::fs::symlink("libcuda.so", directory.join(name)).unwrap();
    }
    // The first run compiles the kernels, which concurrent tests must not race to do.
    let scratch = Sandbox::new();
    let mut first_run = scratch.create_command("scan g.npz --device cuda");
    first_run.env("LD_LIBRARY_PATH", &directory).output().unwrap();
    directory
});

/// A scratch directory in which the program finds the mock.
struct MockGpu(Sandbox);

impl MockGpu {
    /// The exit status, and the record or else the error.
    fn run_command(&self, line: &str, variables: &[(&str, &str)]) -> (i32, Value) {
        let mut command = self.0.create_command(&format!("{line} --json"));
        command.env("LD_LIBRARY_PATH", &*MOCK_DIRECTORY).envs(variables.iter().copied());
        let output = command.output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        let status = output.status.code().unwrap_or_else(|| panic!("{line}: {}", output.status));
        (status, serde_json::from_slice(&output.stdout).unwrap_or_else(|_| error.into()))
    }

    /// The record, and the mock's counters.
    #[track_caller]
    fn run_successfully(&self, line: &str) -> (Value, HashMap<String, usize>) {
        let (status, record) = self.run_command(line, &[("CUDA_MOCK_COUNTERS", "counters")]);
        assert_eq!(status, 0, "{line}: {record}");
        let text = std::fs::read_to_string(self.0.0.path().join("counters")).unwrap_or_default();
        let counters = text.lines().filter_map(|line| line.split_once(' '));
        (record, counters.map(|(name, count)| (name.to_owned(), count.parse().unwrap())).collect())
    }

    fn read_weights(&self, directory: &str) -> Vec<f32> {
        let path = self.0.0.path().join(directory).join("encoder.safetensors");
        let weights = Import::default().read_file(&path).unwrap().list_weights();
        weights.iter().flat_map(|weight| weight.matrix().as_slice()).copied().collect()
    }
}

#[test]
fn doctor_and_runs_report_a_missing_gpu() {
    let scratch = Sandbox::new();
    assert!(scratch.run_successfully("doctor").starts_with("Processor: "));
    if let Err(expected) = GpuInfo::query_gpu() {
        assert_eq!(scratch.run_command("doctor --device cuda").0, 1);
        for line in ["train g.npz", "scan g.npz", "reproduce precision"] {
            let (status, _, error) = scratch.run_command(&format!("{line} --device cuda"));
            assert!(status == 1 && error.contains(&expected.to_string()), "{error}");
        }
        assert_eq!(scratch.list_directory("."), ["g.npz"]);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn doctor_checks_every_primitive_and_names_the_libraries() {
    let (report, _) = MockGpu(Sandbox::new()).run_successfully("doctor --device cuda");
    let checks = report["metrics"]["cuda"]["checks"].as_array().unwrap();
    assert!(checks.len() > 25 && checks.iter().all(|check| check["passed"] == true));
    let cublas = &report["metrics"]["cuda_libraries"][1];
    assert!(cublas["name"] == "cuBLAS" && cublas["version"] == "13.1", "{cublas}");
    assert!(Path::new(cublas["path"].as_str().unwrap()).starts_with(&*MOCK_DIRECTORY));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_faulty_kernel_fails_the_startup_check() {
    let gpu = MockGpu(Sandbox::new());
    let paths = MOCK_DIRECTORY.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources = paths.filter(|path| path.extension().is_some_and(|suffix| suffix == "cpp"));
    let source = String::from_iter(sources.map(|path| std::fs::read_to_string(path).unwrap()));
    let declarations = source.lines().filter_map(|line| line.strip_prefix("KERNEL "));
    let kernels = Vec::from_iter(declarations.filter_map(|rest| rest.split(['(', ' ']).next()));
    assert!(kernels.len() > 15);
    for kernel in kernels {
        let (status, error) =
            gpu.run_command("train g.npz --device cuda", &[("CUDA_MOCK_SKIP", kernel)]);
        assert!(status == 1 && error.to_string().contains("wrongly"), "{kernel}: {error}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn training_matches_the_cpu_step_for_step() {
    let gpu = MockGpu(Sandbox::new());
    gpu.0.run_successfully(
        "data generate --nodes 90 --features 20 --feature-kind continuous --out d.npz",
    );
    let methods = ["supervised", "grace", "gca", "cca-ssg"];
    let training_lines = methods.iter().flat_map(|method| {
        ["gcn", "gat", "sage"]
            .map(|kind| format!("train g.npz --method {method} --architecture {kind}"))
    });
    let other_lines = [
        "train d.npz --method supervised",
        "train d.npz --negatives 32",
        "train g.npz --method dgi",
        "train g.npz --method bgrl",
        "train g.npz --defense gnnguard",
        "train d.npz --defense gnnguard",
        "train g.npz --defense subsample",
        "backdoor g.npz --adversary poisoning --attack-epochs 3",
        "backdoor g.npz --adversary crafting --attack-epochs 5",
        // The gradient of the term that λ weighs starts as pure rounding, which Adam would amplify.
        "backdoor d.npz --adversary crafting --attack greedy --attack-epochs 6 --architecture gat \
         --lambda 0.0001",
        "inject g.npz --attack random --victims 3",
        "inject g.npz --attack bilevel --attack-epochs 2 --victims 1 --defense label-check --evade",
        "inject g.npz --attack nicki --attack-epochs 2 --generator-width 8 --victims 1",
    ];
    for (index, line) in training_lines.chain(other_lines.map(str::to_owned)).enumerate() {
        let [cpu, cuda] = ["cpu", "cuda"].map(|device| {
            // The later steps are replays of a graph.
            let flags = format!("--width 16 --epochs 8 --precision f32 --device {device}");
            let (record, _) =
                gpu.run_successfully(&format!("{line} {flags} --out {device}{index}"));
            assert_eq!(record["settings"]["device"], device);
            gpu.read_weights(&format!("{device}{index}"))
        });
        // Adam moves each weight by 1e-4 or more in a step, whatever the size of its gradient. Only
        // a gradient that is all rounding can point another way.
        let count = cpu.iter().zip(&cuda).filter(|(a, b)| (*a - *b).abs() > 2e-5).count();
        assert!(count * 20 < cpu.len(), "{line}: {count} of {} weights differ", cpu.len());
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_training_step_is_one_graph_launch_with_no_download() {
    let gpu = MockGpu(Sandbox::new());
    gpu.0.run_successfully("data generate --nodes 60 --degree 20 --features 50 --out dense.npz");
    for method in ["grace", "cca-ssg", "supervised"] {
        let line = format!("train dense.npz --method {method} --width 32 --device cuda --epochs");
        let [(_, before), (_, after)] =
            [10, 20].map(|epochs| gpu.run_successfully(&format!("{line} {epochs}")));
        let count_added = |name: &str| after[name] - before[name];
        for name in ["launches", "synchronizations", "downloaded_bytes", "allocations"] {
            assert_eq!(count_added(name), 0, "{method}: {name}");
        }
        assert_eq!(count_added("graph_launches"), 10, "{method}");
        // Seeds, Adam's constants and labels. The arcs alone would be 10 KB a view.
        assert!(count_added("uploaded_bytes") < 10 * 1000, "{method}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn results_do_not_depend_on_threads_or_on_the_driver() {
    let gpu = MockGpu(Sandbox::new());
    let line = "inject g.npz --attack random --victims 4 --epochs 8 --device cuda";
    let runs = [(1, "13000"), (3, "13000"), (3, "12020")].map(|(threads, driver)| {
        let directory = format!("{threads}-{driver}");
        let line = format!("{line} --threads {threads} --out {directory}");
        (gpu.run_command(&line, &[("CUDA_MOCK_DRIVER", driver)]), gpu.read_weights(&directory))
    });
    assert!(runs[0].0.0 == 0 && runs[0] == runs[1] && runs[0] == runs[2]);
    let (status, error) = gpu.run_command(line, &[("CUDA_MOCK_DRIVER", "11080")]);
    assert!(status == 1 && error.to_string().contains("is for CUDA 11.8"), "{error}");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_concurrent_audit_equals_a_sequential_one() {
    let gpu = MockGpu(Sandbox::new());
    gpu.0.run_successfully("data generate --nodes 100 --features 20 --words 4 --out small.npz");
    let line = "audit small.npz --threats natural,injection --device cuda --width 8 --epochs 2 \
                --attack-epochs 1 --victims 1";
    let [sequential, concurrent] = [1, 6].map(|thread_count| {
        gpu.run_successfully(&format!("{line} --threads {thread_count} --out {thread_count}")).0
    });
    assert_eq!(sequential, concurrent);
    assert_eq!(concurrent["metrics"]["curves"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn out_of_memory_is_an_error() {
    let gpu = MockGpu(Sandbox::new());
    // The first 96.5 MiB are the workspaces and the staging buffer.
    for mebibytes in [50, 97, 98, 99] {
        for flags in ["", " --defense gnnguard", " --method supervised --width 2048"] {
            let width = if flags.contains("width") { "" } else { " --width 256" };
            let line = format!("train g.npz --device cuda --epochs 2{width}{flags}");
            let (status, error) =
                gpu.run_command(&line, &[("CUDA_MOCK_MEMORY", &(mebibytes << 20).to_string())]);
            assert!(status == 1 && error.to_string().contains("too little free memory"), "{error}");
        }
    }
    let (status, error) = gpu.run_command("train g.npz --width 8192 --device cuda", &[]);
    assert!(status == 1 && error.to_string().contains("the GPU has 1.07"), "{error}");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_grid_keeps_the_cells_of_each_device() {
    let gpu = MockGpu(Sandbox::new());
    let grid =
        "seeds = [0, 1]\n[settings]\ncommand = 'train'\ngraph = 'g.npz'\nepochs = 2\nwidth = 8";
    std::fs::write(gpu.0.0.path().join("grid.toml"), grid).unwrap();
    gpu.run_successfully("run grid.toml --out grid --device cuda");
    gpu.run_successfully("run grid.toml --out grid");
    assert_eq!(gpu.0.list_directory("grid/cells").len(), 4);
}
