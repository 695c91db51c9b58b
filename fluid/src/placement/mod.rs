//! Dividing a program between the host and an accelerator.

mod choose;
mod order;
#[cfg(test)]
mod tests;
mod transfers;

pub(crate) use order::order;
use phi::Result;

use crate::ir::Graph;
use crate::lower::Target;

/// Gives each node that should run on the accelerator its kernel there, and moves values to their users.
pub(crate) fn place(graph: &mut Graph, target: &Target) -> Result<()> {
    if target.context.place().is_accelerator() {
        choose::choose_sides(graph, target)?;
        transfers::insert_transfers(graph, target)?;
    }
    Ok(())
}
