//! `cargo xtask`: the project's chores. Whatever they need is set up under `target/`.

mod bench;
mod build;
mod check;
mod fixtures;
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
    /// Run all tests, Rust and Python
    Test,
    /// Run rustfmt, clippy, ruff and mypy
    Lint,
    /// Build the sim plugin, and print the `export` lines that make it visible
    StandIns,
    Fixtures(fixtures::Fixtures),
    #[command(subcommand)]
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Build(task) => task.run(),
        Task::Wheel(task) => task.run(),
        Task::Test => check::test(),
        Task::Lint => check::lint(),
        Task::StandIns => stand_ins::print_exports(),
        Task::Fixtures(task) => task.run(),
        Task::Bench(task) => task.run(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
