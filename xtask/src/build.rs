//! Building the command and the wheel.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use build_support::{Backend, XpuSdk};
use clap::Args;

use crate::shell::{Run, cargo, target};
use crate::stand_ins::Variables;
use crate::venv::DEVELOPMENT;

/// Build the command
#[derive(Args)]
pub struct Build {
    /// The backends, separated by commas, or `all`
    #[arg(long, default_value = "cpu")]
    backend: String,
    /// Optimise
    #[arg(long)]
    release: bool,
}

impl Build {
    pub fn run(self) -> Result<()> {
        require_sdk(&self.backend)?;
        cargo().args(["build", "--package", "oarlock"]).args(flags(&self.backend, self.release)?).run()
    }
}

/// Build one optimised abi3 wheel in target/wheels
#[derive(Args)]
pub struct Wheel {
    /// The backends, separated by commas, or `all` [default: those that need no SDK]
    #[arg(long)]
    backend: Option<String>,
}

impl Wheel {
    pub fn run(self) -> Result<()> {
        println!(
            "{}",
            wheel(&self.backend.unwrap_or_else(without_sdk), true, &target().join("wheels"))?.display()
        );
        Ok(())
    }
}

/// The backends that need no SDK.
fn without_sdk() -> String {
    let backends = Backend::ALL
        .iter()
        .filter(|backend| !backend.needs_sdk && (backend.feature.is_none() || cfg!(target_os = "linux")));
    backends.map(|backend| backend.name).collect::<Vec<_>>().join(",")
}

/// Builds a wheel as the only one in `folder`.
pub fn wheel(backends: &str, release: bool, folder: &Path) -> Result<PathBuf> {
    require_sdk(backends).and_then(|()| wheel_with(backends, release, folder, &Variables::new()))
}

/// Like [`wheel`], with more in the environment.
pub fn wheel_with(backends: &str, release: bool, folder: &Path, variables: &Variables) -> Result<PathBuf> {
    let (flags, venv) = (flags(backends, release)?, DEVELOPMENT.install()?);
    let wheels = || {
        let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "whl"))
    };
    wheels().try_for_each(std::fs::remove_file)?;
    let mut maturin = venv.module("maturin");
    maturin
        .arg("build")
        .args(flags)
        .arg("--interpreter")
        .arg(venv.interpreter())
        .arg("--out")
        .arg(folder)
        .envs(variables.clone())
        .run()?;
    wheels().next().context("maturin made no wheel")
}

/// Says what is missing before Cargo has built anything.
fn require_sdk(backends: &str) -> Result<()> {
    if Backend::select(backends).map_err(Error::msg)?.iter().any(|backend| backend.needs_sdk) {
        XpuSdk::find().map_err(Error::msg)?;
    }
    Ok(())
}

fn flags(backends: &str, release: bool) -> Result<Vec<String>> {
    let features =
        Backend::select(backends).map_err(Error::msg)?.into_iter().filter_map(|backend| backend.feature);
    Ok(features
        .map(|feature| format!("--features={feature}"))
        .chain(release.then(|| "--release".into()))
        .collect())
}
