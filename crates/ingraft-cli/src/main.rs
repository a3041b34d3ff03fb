//! The `ingraft` command.

/// The system's allocator unmaps each large block, and the page faults are a third of loading a graph.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ingraft_cli::main(std::env::args_os()).into()
}
