//! The memory that an executor keeps between calls, only to make the next one faster.

use std::sync::Arc;

use phi::memory::{HostAllocator, Recycler};
use phi::scope::{Budget, Reclaim};
use phi::sync::ShortLock;

use super::workspace::Workspace;

/// Idle workspaces, and blocks that outputs have come back in. All of it makes way when the memory limit is reached.
pub(super) struct Spares {
    /// The source of the host tensors outside the arenas, such as the outputs.
    pub recycler: Arc<Recycler>,
    workspaces: ShortLock<Vec<Workspace>>,
}

impl Spares {
    pub fn new(output_count: usize) -> Arc<Self> {
        // A caller often holds one call's outputs while it makes the next call.
        let recycler = Arc::new(Recycler::new(HostAllocator::global(), 2 * output_count + 2));
        let spares = Arc::new(Self { recycler, workspaces: ShortLock::default() });
        if let Some(budget) = Budget::current() {
            budget.add_cache(&spares);
        }
        spares
    }

    pub fn take_workspace(&self) -> Option<Workspace> {
        self.workspaces.lock().pop()
    }

    pub fn keep_workspace(&self, workspace: Workspace) {
        self.workspaces.lock().push(workspace);
    }
}

impl Reclaim for Spares {
    fn reclaim(&self) {
        while let Some(workspace) = self.take_workspace() {
            drop(workspace);
        }
        self.recycler.clear();
    }
}
