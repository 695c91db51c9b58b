//! `cargo xtask`: the project's chores. Whatever they need is set up under `target/`.

mod bench;
mod build;
mod check;
mod fixtures;
mod gpu;
mod shell;
mod stand_ins;
mod venv;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and measures oarlock.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Build(build::Build),
    Wheel(build::Wheel),
    Test(check::Test),
    Pack(gpu::Pack),
    /// Run rustfmt, clippy, ruff and mypy
    Lint,
    /// Build the sim plugin and the stand-ins for CUDA and XPU, and print the `export` lines that make them visible
    StandIns,
    Fixtures(fixtures::Fixtures),
    #[command(subcommand)]
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Build(task) => task.run(),
        Task::Wheel(task) => task.run(),
        Task::Test(task) => task.run(),
        Task::Pack(task) => task.run(),
        Task::Lint => check::lint(),
        Task::StandIns => stand_ins::print_exports(),
        Task::Fixtures(task) => task.run(),
        Task::Bench(task) => task.run(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
