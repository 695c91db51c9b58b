//! The CPU's context: an instruction set, threads and scratch memory.

pub(crate) mod kernels;
mod occupancy;
mod pool;

use std::cell::RefCell;
use std::ops::Range;

pub use occupancy::measure_parallel_time;
use ukernel::MatrixMut;
pub use ukernel::{Isa, peak_flops};

use crate::{DType, DenseTensor, Result};

/// The variable that caps the instruction set.
const ISA_VARIABLE: &str = "OARLOCK_MAX_ISA";
/// Work is counted in multiply-adds. This much takes a few microseconds: less is not worth handing over.
const GRAIN: usize = 200_000;
/// The work that moving one element through the cache is reckoned as.
pub(crate) const MOVE_COST: usize = 16;
/// More tasks than threads let a thread that is ahead take work from one that was held up.
const TASKS_PER_THREAD: usize = 4;

/// How kernels run on the host.
#[derive(Clone, Debug)]
pub struct CpuContext {
    isa: Isa,
    threads: usize,
    tasks_per_thread: usize,
}

impl CpuContext {
    /// Uses at most `threads` threads, the caller's among them.
    pub fn new(isa: Isa, threads: usize) -> Self {
        Self { isa, threads: threads.clamp(1, pool::MAX_THREADS), tasks_per_thread: TASKS_PER_THREAD }
    }

    /// The best instruction set that `OARLOCK_MAX_ISA` allows, and this process's share of the cores.
    pub fn detect() -> Result<Self> {
        let allowed = match std::env::var_os(ISA_VARIABLE).filter(|cap| !cap.is_empty()) {
            None => &Isa::NAMES[..],
            Some(cap) => match Isa::NAMES.iter().position(|&name| name == cap) {
                Some(last) => &Isa::NAMES[..=last],
                None => {
                    bail!(InvalidArgument, "{ISA_VARIABLE} is {cap:?}, not one of {}", Isa::NAMES.join(", "))
                }
            },
        };
        let available = Isa::available();
        let best = available.iter().rfind(|isa| allowed.contains(&isa.name())).unwrap_or(&available[0]);
        let ranks =
            crate::comm::Membership::from_environment().map_or(1, |member| member.ranks_sharing_cores());
        Ok(Self::new(*best, std::thread::available_parallelism().map_or(1, usize::from) / ranks))
    }

    /// The instruction set of the tuned kernels.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The most threads that a kernel uses.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The same settings with scratch memory of its own, which is freed with the last clone of the result.
    pub fn with_own_scratch(&self) -> Self {
        self.clone()
    }

    /// Lends the calling thread scratch memory, whose contents are arbitrary. It allocates only to grow.
    pub(crate) fn with_scratch(&self, len: usize, work: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        with_scratch(len, work)
    }

    /// Divides work into no more tasks than this, or than one for each thread.
    pub(crate) fn with_tasks_up_to(&self, tasks: usize) -> Self {
        Self { tasks_per_thread: (tasks / self.threads).clamp(1, TASKS_PER_THREAD), ..self.clone() }
    }

    /// Uses no more threads than this much work deserves.
    pub(crate) fn for_work(&self, work: usize) -> Self {
        Self { threads: self.threads.min(self.tasks_for(work)), ..self.clone() }
    }

    /// How many tasks this much work deserves.
    pub(crate) fn tasks_for(&self, work: usize) -> usize {
        let wanted = (work / GRAIN).min(self.threads * self.tasks_per_thread);
        match self.threads {
            1 => 1,
            threads if wanted > threads => wanted - wanted % threads,
            _ => wanted.max(1),
        }
    }

    /// Divides `out` into units of `unit_len` elements, and has threads fill ranges of them.
    pub(crate) fn split(
        &self,
        out: &mut [f32],
        unit_len: usize,
        work_per_element: usize,
        fill: impl Fn(Range<usize>, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        let units = out.len() / unit_len;
        let per_task = units.div_ceil(self.tasks_for(out.len().saturating_mul(work_per_element)));
        self.split_matrix(MatrixMut::new(out, unit_len), [per_task, unit_len], |units, _, block| {
            fill(units, block.into_slice())
        })
    }

    /// Like [`Self::split`] for a stack of planes of `[rows, row_len]`. Each call gets rows of one plane.
    pub(crate) fn split_planes(
        &self,
        out: &mut [f32],
        [rows, row_len]: [usize; 2],
        work_per_element: usize,
        fill: impl Fn(usize, Range<usize>, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.split(out, row_len, work_per_element, |own, mut out| {
            for plane in own.start / rows..own.end.div_ceil(rows) {
                let part = own.start.saturating_sub(plane * rows)..rows.min(own.end - plane * rows);
                let elements;
                (elements, out) = out.split_at_mut(part.len() * row_len);
                fill(plane, part, elements)?;
            }
            Ok(())
        })
    }

    /// Has threads fill the blocks of a matrix, each at most `block` rows and columns.
    pub(crate) fn split_matrix(
        &self,
        out: MatrixMut,
        block: [usize; 2],
        fill: impl Fn(Range<usize>, Range<usize>, MatrixMut) -> Result<()> + Sync,
    ) -> Result<()> {
        let size = out.size();
        let [down, across] = [0, 1].map(|axis| size[axis].div_ceil(block[axis]));
        let span = |axis: usize, index: usize| index * block[axis]..size[axis].min((index + 1) * block[axis]);
        occupancy::record_job(down * across >= self.threads, || {
            pool::run(self.threads, down * across, &|task| {
                let (rows, columns) = (span(0, task / across), span(1, task % across));
                // SAFETY: each task runs once, and the blocks of different tasks are disjoint.
                fill(rows.clone(), columns.clone(), unsafe { out.block_unchecked(rows, columns) })
            })
        })
    }
}

/// Lends this thread's scratch memory, whose contents are arbitrary. It allocates only to grow.
pub(crate) fn with_scratch(len: usize, work: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    thread_local! {
        /// A stack, so that loans can nest.
        static SPARE: RefCell<Vec<DenseTensor>> = const { RefCell::new(Vec::new()) };
    }
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.numel() >= len);
    let mut buffer = spare.map_or_else(|| DenseTensor::zeros(DType::F32, &[len]), Ok)?;
    let result = work(&mut buffer.data_mut()?[..len]);
    SPARE.with_borrow_mut(|spare| spare.push(buffer));
    result
}
