//! What one running call has to itself, and hands on to the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use phi::device::{Event, Stream};
use phi::memory::{Allocation, Allocator};
use phi::{Context, DenseTensor, DeviceContext, Result, bail};

use super::Executor;
use super::plan::{Key, Plan};

/// Planning is quick, so this only spares small models its cost at shapes that recur.
const CACHED_PLANS: usize = 8;

pub(super) struct Workspace {
    pub lanes: Vec<LaneState>,
    /// By the step after which each is recorded.
    pub events: HashMap<usize, Event>,
    /// For each stage, the most recently made first.
    plans: Vec<VecDeque<(Key, Arc<Plan>)>>,
}

pub(super) struct LaneState {
    pub context: DeviceContext,
    /// For tensors outside the arena.
    pub allocator: Arc<dyn Allocator>,
    /// It only grows, and is never cleared: touching fresh pages costs more than most kernels.
    pub arena: Option<Arc<Allocation>>,
}

impl Workspace {
    pub fn new(executor: &Executor) -> Result<Self> {
        let (host, allocator) =
            (DeviceContext::host(executor.context.cpu().with_own_scratch()), executor.recycler.clone());
        let mut lanes = vec![LaneState { context: host, allocator, arena: None }];
        for stream in &executor.program.streams {
            let Some(device) = executor.context.device() else {
                bail!(Fatal, "the program has streams but no device")
            };
            let context = executor.context.clone().with_stream(Stream::new(device, stream.priority)?);
            lanes.push(LaneState { allocator: context.allocator(), context, arena: None });
        }
        Ok(Self {
            lanes,
            events: HashMap::new(),
            plans: vec![VecDeque::new(); executor.schedule.stages.len()],
        })
    }

    /// The plan of a stage for the slots before it, with arenas that are large enough.
    pub fn prepare(&mut self, executor: &Executor, stage: usize, slots: &[DenseTensor]) -> Result<Arc<Plan>> {
        let (plans, stage) = (&mut self.plans[stage], &executor.schedule.stages[stage]);
        let key = Key::new(stage, slots)?;
        let plan = match plans.iter().find(|(known, _)| *known == key) {
            Some((_, plan)) => plan.clone(),
            None => {
                let plan = Arc::new(Plan::new(&executor.program, &executor.schedule, stage, slots)?);
                plans.truncate(CACHED_PLANS - 1);
                plans.push_front((key, plan.clone()));
                plan
            }
        };
        for (lane, &(bytes, fullest)) in self.lanes.iter_mut().zip(&plan.arenas) {
            if lane.arena.as_ref().map_or(0, |arena| arena.size()) < bytes {
                // An earlier stage may still be at work in the old one.
                lane.arena
                    .take()
                    .zip(lane.context.stream())
                    .into_iter()
                    .for_each(|(old, stream)| old.record_stream(stream));
                let blame = || format!("in {}, where the call needs most", executor.steps()[fullest].origin);
                lane.arena = Some(Arc::new(lane.context.allocator().allocate(bytes).context(blame)?));
            }
        }
        Ok(plan)
    }

    /// Waits for every stream, even after one has failed.
    pub fn synchronize(&self) -> Result<()> {
        self.lanes
            .iter()
            .filter_map(|lane| lane.context.stream())
            .map(Stream::synchronize)
            .fold(Ok(()), Result::and)
    }
}
