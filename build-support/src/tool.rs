//! Finding programs that the system has to provide.

use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A program that Cargo cannot install.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// What to tell someone who lacks it.
    pub description: &'static str,
    /// The variable that names it.
    pub variable: &'static str,
    names: &'static [&'static str],
    /// Arguments with which a usable one succeeds.
    probe: &'static [&'static str],
}

impl Tool {
    /// An interpreter that can make virtual environments.
    pub const PYTHON: Self = Self {
        description: "Python 3.10 or later with venv (Debian: python3-venv)",
        variable: "PYTHON",
        names: &["python3", "python"],
        probe: &["-c", "import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))"],
    };

    /// A C++ compiler.
    pub const CXX: Self = Self {
        description: "a C++ compiler (Debian: g++)",
        variable: "CXX",
        names: &["c++"],
        probe: &["--version"],
    };

    /// CMake.
    pub const CMAKE: Self = Self {
        description: "CMake (Debian: cmake)",
        variable: "CMAKE",
        names: &["cmake"],
        probe: &["--version"],
    };
    /// MPICH's launcher.
    pub const MPICH: Self = Self {
        description: "MPICH (Debian: mpich and libmpich12)",
        variable: "MPICH_EXEC",
        names: &["mpiexec.mpich"],
        probe: &["--version"],
    };

    /// Runs x86-64 programs as an older processor would.
    pub const QEMU_X86_64: Self = Self {
        description: "qemu-x86_64 (Debian: qemu-user)",
        variable: "QEMU_X86_64",
        names: &["qemu-x86_64"],
        probe: &["--version"],
    };

    /// Runs AArch64 programs.
    pub const QEMU_AARCH64: Self = Self {
        description: "qemu-aarch64 (Debian: qemu-user)",
        variable: "QEMU_AARCH64",
        names: &["qemu-aarch64"],
        probe: &["--version"],
    };

    /// Links AArch64 programs.
    pub const CC_AARCH64: Self = Self {
        description: "aarch64-linux-gnu-gcc (Debian: gcc-aarch64-linux-gnu and libc6-dev-arm64-cross)",
        variable: "CC_AARCH64",
        names: &["aarch64-linux-gnu-gcc"],
        probe: &["--version"],
    };

    /// Open MPI's launcher.
    pub const OPEN_MPI: Self = Self {
        description: "Open MPI (Debian: openmpi-bin)",
        variable: "OPENMPI_EXEC",
        names: &["mpiexec.openmpi"],
        probe: &["--version"],
    };

    /// What sets up a network namespace.
    pub const IP: Self = Self {
        description: "the ip command (Debian: iproute2)",
        variable: "IP_COMMAND",
        names: &["ip"],
        probe: &["-V"],
    };

    /// The program that its variable names, or else the first usable one on the path.
    pub fn find(&self) -> Result<PathBuf, String> {
        let candidates = std::env::var_os(self.variable)
            .map_or_else(|| self.names.iter().map(Into::into).collect(), |chosen| vec![chosen]);
        let works = |program: &PathBuf| {
            let status =
                Command::new(program).args(self.probe).stdout(Stdio::null()).stderr(Stdio::null()).status();
            status.is_ok_and(|status| status.success())
        };
        let found = candidates.into_iter().filter_map(|name| which::which(name).ok()).find(works);
        found
            .ok_or_else(|| format!("{} was not found; install it or set {}", self.description, self.variable))
    }
}

/// The library that bindgen parses headers with.
#[cfg(feature = "libclang")]
pub fn find_libclang() -> Result<PathBuf, String> {
    let missing =
        |_| "libclang (Debian: libclang-dev) was not found; install it or set LIBCLANG_PATH".to_owned();
    clang_sys::load_manually().map(|library| library.path().to_owned()).map_err(missing)
}
