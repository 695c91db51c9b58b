//! Making sure that the accelerator has a kernel for each of its nodes, exactly as the node now is.
//!
//! The assign phase also accepts a node that the accelerator takes only in another form. Here such a node gets that
//! form, or else goes to the host.

use std::sync::Arc;

use phi::ops::{Binary, Epilogue};
use phi::{Context, Layout, Result};

use crate::ir::{Graph, NodeId};
use crate::passes::assign::check_fallbacks;
use crate::target::{Support, Target};

/// The `legalise` pass.
pub(crate) fn legalise(graph: &mut Graph, target: &Target) -> Result<()> {
    if !target.has_accelerator() {
        return Ok(());
    }
    for id in std::mem::take(&mut graph.order) {
        if graph[id].assignment.is_on_accelerator() && graph[id].needs_a_side() {
            legalise_node(graph, target, id).context(|| format!("in {}", graph[id].origin))?;
        }
        graph.order.push(id);
    }
    check_fallbacks(graph, target)
}

fn legalise_node(graph: &mut Graph, target: &Target, id: NodeId) -> Result<()> {
    if support_of(graph, target, id)?.is_found() {
        return Ok(());
    }
    split_off_bias(graph, target, id)?;
    if let Support::Missing(reason) = support_of(graph, target, id)? {
        graph[id].assignment.fall_back(&reason);
    }
    Ok(())
}

fn support_of(graph: &Graph, target: &Target, id: NodeId) -> Result<Support> {
    let node = &graph[id];
    target.accelerator_support(&*node.op, &graph.facts(&node.inputs), node)
}

/// If the accelerator takes a product only without its bias, adds that product and turns the node into the sum.
fn split_off_bias(graph: &mut Graph, target: &Target, id: NodeId) -> Result<()> {
    let node = graph[id].clone();
    let Some(epilogue) = node.op.epilogue().filter(Epilogue::is_bias_only) else { return Ok(()) };
    let Some(bias) = epilogue.bias_in(&node.inputs).and_then(|bias| graph.constant(bias)) else {
        return Ok(());
    };
    let Some(plain) = node.op.with_epilogue(Epilogue::default()) else { return Ok(()) };
    let factors = &node.inputs[..2];
    if !target.accelerator_support(&*plain, &graph.facts(factors), &node)?.is_found() {
        return Ok(());
    }

    let is_channels_first = node.op.layout() == Some(Layout::Nchw);
    let bias = if is_channels_first { bias.reshaped(&[bias.numel(), 1, 1])? } else { bias.clone() };
    let bias = graph.add_constant(bias);
    let product = graph.add_node(plain, factors, node.origin.clone())?;
    graph[product].assignment = node.assignment.clone();
    graph.order.push(product);

    graph[id].op = Arc::new(Binary::Add);
    graph[id].inputs = [graph[product].outputs[0], bias].as_slice().into();
    Ok(())
}
