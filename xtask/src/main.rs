//! `cargo xtask`: the project's chores. Whatever they need is set up under `target/`.

mod bench;
mod build;
mod check;
mod emulate;
mod fixtures;
mod gpu;
mod shell;
mod stand_ins;
mod structure;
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
    Structure(structure::Structure),
    /// Build the sim plugin and the stand-ins for CUDA and XPU, and print the `export` lines that make them visible
    StandIns,
    /// Test the kernels as an AArch64, a Nehalem and a Sandy Bridge processor, under QEMU
    Emulate,
    /// Write docs/operators.md again
    Operators,
    /// Compare drawn operators and networks with both Paddles
    #[command(disable_help_flag = true)]
    Differential {
        /// For tests/differential/compare.py
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<std::ffi::OsString>,
    },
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
        Task::Structure(task) => task.run(),
        Task::StandIns => stand_ins::print_exports(),
        Task::Emulate => emulate::test(),
        Task::Operators => check::write_operators(),
        Task::Differential { args } => check::differential(&args),
        Task::Fixtures(task) => task.run(),
        Task::Bench(task) => task.run(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
