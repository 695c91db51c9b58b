//! Dropping the variables of a loop that nothing reads.
//!
//! An export makes a variable of every name that a loop's body assigns. Yielding those would keep the body's inner
//! values alive, and no rule could join the nodes around them.

use std::sync::Arc;

use phi::Result;

use crate::ir::{Control, Graph, Node, NodeId, PerValue};
use crate::target::Target;

/// The `variables` pass.
pub(crate) fn drop_unread_variables(graph: &mut Graph, _: &Target) -> Result<()> {
    let uses = graph.remove_dead_nodes();
    for id in std::mem::take(&mut graph.order) {
        graph.redirect(id);
        match Control::loop_body(&graph[id]) {
            Some(body) => append_loop(graph, id, body.clone(), &uses)?,
            None => graph.order.push(id),
        }
    }
    graph.redirect_outputs();
    Ok(())
}

/// Appends the loop `id` without the variables that neither its next step nor anything after it reads.
fn append_loop(graph: &mut Graph, id: NodeId, mut body: Graph, uses: &PerValue<usize>) -> Result<()> {
    let Node { inputs: operands, outputs: results, origin, .. } = graph[id].clone();
    let uses_in_body = body.remove_dead_nodes();
    let is_read = |&variable: &usize| uses[results[variable]] + uses_in_body[body.inputs[variable].value] > 0;
    let kept: Vec<_> = (0..results.len()).filter(is_read).collect();
    if kept.is_empty() || kept.len() == results.len() {
        graph.order.push(id);
        return Ok(());
    }

    // The condition is the first of the loop's operands and of the body's outputs. Invariants follow the variables.
    let arguments: Vec<_> = kept.iter().copied().chain(results.len()..body.inputs.len()).collect();
    let mut kept_operands = vec![operands[0]];
    kept_operands.extend(arguments.iter().map(|&argument| operands[argument + 1]));
    let mut yielded = vec![body.outputs[0].clone()];
    yielded.extend(kept.iter().map(|&variable| body.outputs[variable + 1].clone()));
    body.inputs = arguments.iter().map(|&argument| body.inputs[argument].clone()).collect();
    body.outputs = yielded;
    body.remove_dead_nodes();

    let kept_results = graph.append(Arc::new(Control { blocks: vec![body] }), &kept_operands, origin)?;
    for (variable, result) in kept.into_iter().zip(kept_results) {
        graph.replace(results[variable], result);
    }
    Ok(())
}
