//! `oarlock launch`, which starts the ranks of a job on this host and watches over them.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use clap::Args;
use phi::comm::GROUP_VARIABLE;
use phi::comm::shared::{MAX_RANKS, Segment};
use phi::{Context, Result, bail};

/// How long the other ranks have, after a failure or a signal, to say what they saw and to clean up.
const GRACE: Duration = Duration::from_secs(5);
/// How often the launcher looks for signals and for ranks that have ended.
const POLL: Duration = Duration::from_millis(10);
/// The most bytes of output under one label. A longer line is labelled in pieces.
const MAX_LINE: u64 = 1 << 16;

/// Start a command several times on this host, as the ranks of one job
#[derive(Args)]
#[command(after_help = "\
Each line of output is labelled with its rank. In a rank, `oarlock run` replaces {rank} in its paths, and a \
place without an index is that rank's device.

Examples:
  oarlock launch -n 2 -- oarlock run 'model/rank{rank}' --inputs in.npz --output '{rank}.npz'
  oarlock launch -n 4 -- python train.py")]
pub(crate) struct Launch {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_RANKS as i64))]
    ranks: u16,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Launch {
    /// Runs the job to its end. The report is empty, since the ranks' output has been relayed already.
    pub fn execute(self) -> Result<String> {
        let segment = Segment::create()?;
        let signals = Signals::catch()?;
        let mut ranks = Vec::new();
        let mut relays = Vec::new();
        for number in 0..usize::from(self.ranks) {
            let mut rank = self.start(number, &segment)?;
            relays.extend(rank.relay_output()?);
            ranks.push(rank);
        }

        let failure = supervise(&ranks, &segment, &signals);
        // This kills whatever is left, which closes the pipes that the relays read.
        drop(ranks);
        wait_for_relays(&relays);
        if let Some(failure) = failure {
            bail!(External, "{failure}");
        }
        Ok(String::new())
    }

    fn start(&self, number: usize, segment: &Segment) -> Result<Rank> {
        let program = &self.command[0];
        let mut command = Command::new(program);
        command.args(&self.command[1..]).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.set_environment(&mut command, number, segment);
        // SAFETY: the function makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(die_with_launcher) };
        let process = command.spawn().context(|| format!("while starting {}", program.display()))?;
        Ok(Rank { number, process })
    }

    /// Tells a rank about its job, also in the variables that torchrun and Paddle's launcher set.
    fn set_environment(&self, command: &mut Command, number: usize, segment: &Segment) {
        command.env(GROUP_VARIABLE, segment.path());
        for name in ["RANK", "LOCAL_RANK", "PADDLE_TRAINER_ID"] {
            command.env(name, number.to_string());
        }
        for name in ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "PADDLE_TRAINERS_NUM"] {
            command.env(name, self.ranks.to_string());
        }

        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let cores_per_rank = (cores / usize::from(self.ranks)).max(1);
        set_unless_inherited(command, "OMP_NUM_THREADS", &cores_per_rank.to_string());
        set_unless_inherited(command, "PYTHONUNBUFFERED", "1");
    }
}

fn set_unless_inherited(command: &mut Command, name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        command.env(name, value);
    }
}

/// Asks the kernel to kill the calling process when its parent ends, even if that is killed itself.
fn die_with_launcher() -> io::Result<()> {
    // SAFETY: this only sets an attribute of the calling process.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    Ok(())
}

/// Waits until all ranks have ended, or until [`GRACE`] after the first failure, which it describes.
fn supervise(ranks: &[Rank], segment: &Segment, signals: &Signals) -> Option<String> {
    let mut running: Vec<&Rank> = ranks.iter().collect();
    let mut failure = None;
    let mut deadline = None;
    while !running.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        std::thread::sleep(POLL);
        if let Some(signal) = signals.take() {
            for rank in ranks {
                rank.signal(signal);
            }
            failure.get_or_insert(format!("the job was stopped by signal {signal}"));
        }
        for rank in std::mem::take(&mut running) {
            let Some(status) = rank.status() else {
                running.push(rank);
                continue;
            };
            segment.mark_exited(rank.number);
            if !status.success() {
                failure.get_or_insert(format!("rank {} failed ({status})", rank.number));
            }
        }
        if failure.is_some() && deadline.is_none() {
            deadline = Some(Instant::now() + GRACE);
        }
    }
    failure
}

/// Gives up after [`GRACE`], because a process that left its rank's group may hold a pipe open for ever.
fn wait_for_relays(relays: &[JoinHandle<()>]) {
    let deadline = Instant::now() + GRACE;
    while relays.iter().any(|relay| !relay.is_finished()) && Instant::now() < deadline {
        std::thread::sleep(POLL);
    }
}

/// The signals that ask the launcher to stop. It passes them on to the ranks.
struct Signals {
    /// The number of the latest one that has not been taken, or zero.
    latest: Arc<AtomicUsize>,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let latest = Arc::new(AtomicUsize::new(0));
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            signal_hook::flag::register_usize(signal, latest.clone(), signal as usize)?;
        }
        Ok(Self { latest })
    }

    fn take(&self) -> Option<i32> {
        match self.latest.swap(0, Relaxed) {
            0 => None,
            signal => Some(signal as i32),
        }
    }
}

/// A rank's process, which leads a process group with whatever it starts. Dropping it kills that group.
struct Rank {
    number: usize,
    process: Child,
}

impl Rank {
    /// Sends a signal to the rank's whole process group.
    fn signal(&self, signal: i32) {
        // SAFETY: the process is not reaped until this is dropped, so its id is still its group's.
        unsafe { libc::killpg(self.process.id() as libc::pid_t, signal) };
    }

    /// How the process ended, if it has. It is left unreaped, so that its id is not reused.
    fn status(&self) -> Option<ExitStatus> {
        // SAFETY: the record is plain data, for which zeros are valid.
        let mut info = unsafe { std::mem::zeroed::<libc::siginfo_t>() };
        let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: the pointer is to a live record, which is filled if the process has ended.
        unsafe { libc::waitid(libc::P_PID, self.process.id(), &raw mut info, options) };
        // SAFETY: the record is either zeros or about a child, which has this field.
        if unsafe { info.si_pid() } == 0 {
            return None;
        }
        // SAFETY: the record is about a child, which has this field.
        let code_or_signal = unsafe { info.si_status() };
        // A raw wait status has an exit code in its second byte, or a signal in its first.
        let raw = if info.si_code == libc::CLD_EXITED { code_or_signal << 8 } else { code_or_signal };
        Some(ExitStatus::from_raw(raw))
    }

    /// Starts the threads that pass the rank's output and errors on to the launcher's own.
    fn relay_output(&mut self) -> io::Result<Vec<JoinHandle<()>>> {
        let number = self.number;
        let mut relays = Vec::new();
        if let Some(pipe) = self.process.stdout.take() {
            relays.push(std::thread::Builder::new().spawn(move || relay(number, pipe, io::stdout()))?);
        }
        if let Some(pipe) = self.process.stderr.take() {
            relays.push(std::thread::Builder::new().spawn(move || relay(number, pipe, io::stderr()))?);
        }
        Ok(relays)
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let _ = self.process.wait();
    }
}

/// Copies a rank's lines, each whole and with its label, until the pipe closes.
fn relay(rank: usize, pipe: impl Read, mut target: impl Write) {
    let mut pipe = BufReader::new(pipe);
    loop {
        let mut line = format!("[rank {rank}] ").into_bytes();
        let Ok(1..) = pipe.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) else { return };
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        // The pipe is drained even if nobody reads the copy, so that the rank does not block.
        let _ = target.write_all(&line);
    }
}
