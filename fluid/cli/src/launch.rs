//! `oarlock launch`.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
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
const POLL: Duration = Duration::from_millis(10);
/// A longer line is labelled in pieces.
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

/// A rank's process, which leads a process group with whatever it starts.
struct Rank(Child);

impl Rank {
    fn signal(&self, signal: i32) {
        // SAFETY: the process is not reaped until this is dropped, so its number is still its group's.
        unsafe { libc::killpg(self.0.id() as _, signal) };
    }

    /// How it ended, if it has. It is left unreaped.
    fn status(&self) -> Option<ExitStatus> {
        // SAFETY: zeros are valid for the record, which `waitid` fills if the process has ended.
        unsafe {
            let mut info = std::mem::zeroed::<libc::siginfo_t>();
            libc::waitid(
                libc::P_PID,
                self.0.id(),
                &raw mut info,
                libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
            );
            let raw = if info.si_code == libc::CLD_EXITED { info.si_status() << 8 } else { info.si_status() };
            (info.si_pid() != 0).then(|| ExitStatus::from_raw(raw))
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let _ = self.0.wait();
    }
}

impl Launch {
    pub fn execute(self) -> Result<String> {
        let (segment, signal) = (Segment::create()?, Arc::new(AtomicUsize::new(0)));
        for kind in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            signal_hook::flag::register_usize(kind, signal.clone(), kind as usize)?;
        }
        let mut relays = Vec::new();
        let ranks = (0..self.ranks.into())
            .map(|rank| self.start(rank, &segment, &mut relays))
            .collect::<Result<Vec<_>>>()?;

        let (mut failure, mut deadline, mut running) = (None, None, (0..ranks.len()).collect::<Vec<_>>());
        while !running.is_empty() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            std::thread::sleep(POLL);
            if let received @ 1.. = signal.swap(0, Relaxed) {
                ranks.iter().for_each(|rank| rank.signal(received as i32));
                failure.get_or_insert(format!("the job was stopped by signal {received}"));
            }
            running.retain(|&rank| {
                let Some(status) = ranks[rank].status() else { return true };
                segment.mark_exited(rank);
                failure =
                    failure.take().or((!status.success()).then(|| format!("rank {rank} failed ({status})")));
                false
            });
            deadline = deadline.or(failure.is_some().then(|| Instant::now() + GRACE));
        }
        drop(ranks);
        // A process that left its rank's group may hold a pipe open for ever.
        let give_up = Instant::now() + GRACE;
        while relays.iter().any(|relay| !relay.is_finished()) && Instant::now() < give_up {
            std::thread::sleep(POLL);
        }
        let Some(failure) = failure else { return Ok(String::new()) };
        bail!(External, "{failure}")
    }

    fn start(&self, rank: usize, segment: &Segment, relays: &mut Vec<JoinHandle<()>>) -> Result<Rank> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env(GROUP_VARIABLE, segment.path()).process_group(0);
        command.envs(["RANK", "LOCAL_RANK", "PADDLE_TRAINER_ID"].map(|name| (name, rank.to_string())));
        command.envs(
            ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "PADDLE_TRAINERS_NUM"]
                .map(|name| (name, self.ranks.to_string())),
        );
        let share =
            (std::thread::available_parallelism().map_or(1, usize::from) / usize::from(self.ranks)).max(1);
        let defaults = [("OMP_NUM_THREADS", share.to_string()), ("PYTHONUNBUFFERED", "1".into())];
        command.envs(defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        let die_with_launcher = || {
            // SAFETY: this only sets an attribute of the new process.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            Ok(())
        };
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        let spawned = unsafe { command.pre_exec(die_with_launcher) }
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = Rank(spawned.context(|| format!("while starting {}", self.command[0].display()))?);
        relays.extend(child.0.stdout.take().map(|pipe| relay(rank, pipe, std::io::stdout())).transpose()?);
        relays.extend(child.0.stderr.take().map(|pipe| relay(rank, pipe, std::io::stderr())).transpose()?);
        Ok(child)
    }
}

/// Copies a rank's lines, each whole and with its label.
fn relay(
    rank: usize,
    pipe: impl Read + Send + 'static,
    mut out: impl Write + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(move || {
        let mut pipe = BufReader::new(pipe);
        loop {
            let mut line = format!("[rank {rank}] ").into_bytes();
            let Ok(1..) = pipe.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) else { return };
            line.extend((line.last() != Some(&b'\n')).then_some(b'\n'));
            let _ = out.write_all(&line);
        }
    })
}
