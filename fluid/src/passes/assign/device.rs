//! Deciding which nodes run on the accelerator.
//!
//! A node does if the accelerator has a kernel for it, with two exceptions. Arithmetic on shapes stays on the host,
//! where its results are needed. And after a fallback the program returns to the accelerator only on its way to a
//! heavy operator, since a light one costs less than its copies.

use std::collections::{BTreeMap, HashSet};

use phi::ops::{Epilogue, Role, Side};
use phi::{Context, Fact, Layout, Result, enforce};

use crate::ir::{Definition, Graph, Node, NodeId, PerValue, ValueId};
use crate::target::{Support, Target};

/// The `device` pass.
pub(crate) fn assign_devices(graph: &mut Graph, target: &Target) -> Result<()> {
    if !target.has_accelerator() {
        return Ok(());
    }
    let pinned = assign_by_support(graph, target)?;
    check_fallbacks(graph, target)?;
    keep_light_nodes_with_their_operands(graph, &pinned);
    assign_views(graph);
    Ok(())
}

/// Puts each node that has a kernel there on the accelerator. Returns the nodes that must not leave it again.
fn assign_by_support(graph: &mut Graph, target: &Target) -> Result<HashSet<NodeId>> {
    let mut is_shape = PerValue::<bool>::default();
    let mut pinned = HashSet::new();
    for id in graph.order.clone() {
        let node = &graph[id];
        if is_arithmetic_on_shapes(graph, node, &is_shape) {
            for &output in &node.outputs {
                is_shape[output] = true;
            }
            continue;
        }
        if !node.needs_a_side() {
            continue;
        }
        match support_in_any_form(graph, node, target).context(|| format!("in {}", node.origin))? {
            Support::Kernel(kernel) => {
                if !kernel.is_replaceable() {
                    pinned.insert(id);
                }
                graph[id].assignment.side = Side::Accelerator;
            }
            Support::Missing(reason) => graph[id].assignment.fall_back(&reason),
        }
    }
    Ok(pinned)
}

/// Whether a node's results follow from the extents of tensors, and from constants.
fn is_arithmetic_on_shapes(graph: &Graph, node: &Node, is_shape: &PerValue<bool>) -> bool {
    if node.op.has_effects() || node.op.reads_anywhere() {
        return false;
    }
    let mut reads_a_shape = false;
    for (operand, &input) in node.inputs.iter().enumerate() {
        match node.op.role(operand) {
            Role::Shape => reads_a_shape = true,
            Role::Data if is_shape[input] => reads_a_shape = true,
            Role::Data if graph.constant(input).is_none() => return false,
            Role::Data | Role::Attribute => {}
        }
    }
    reads_a_shape
}

/// Asks about the node as it is, and then in the forms that later phases can give it.
fn support_in_any_form(graph: &Graph, node: &Node, target: &Target) -> Result<Support> {
    let inputs = graph.facts(&node.inputs);
    let support = target.accelerator_support(&*node.op, &inputs, node)?;
    if support.is_found() {
        return Ok(support);
    }

    // The layout pass converts images for a device whose kernel wants them channels-last.
    if target.optimize
        && node.op.layout() == Some(Layout::Nchw)
        && let Some(converted) = node.op.to_channels_last()
        && let Some(shape @ [_, _, _, _]) = inputs[0].shape.as_deref()
    {
        let image = Fact::new(inputs[0].dtype, Layout::Nhwc.arrange(Layout::Nchw.to_nchw(shape)));
        let mut inputs = inputs.to_vec();
        inputs[0] = &image;
        let support = target.accelerator_support(&*converted, &inputs, node)?;
        if support.is_found() {
            return Ok(support);
        }
    }

    // Few devices have products with a bias, so lowering splits it off.
    if node.op.epilogue().is_some_and(|epilogue| epilogue.bias && epilogue.is_bias_only())
        && let Some(plain) = node.op.with_epilogue(Epilogue::default())
    {
        return target.accelerator_support(&*plain, &inputs[..2], node);
    }
    Ok(support)
}

/// Fails with a list of the operators that have fallen back to the host, if the target forbids that.
pub(crate) fn check_fallbacks(graph: &Graph, target: &Target) -> Result<()> {
    if target.allows_fallback {
        return Ok(());
    }
    let mut reasons = BTreeMap::new();
    for node in graph.nodes() {
        if let Some(reason) = &node.assignment.fallback {
            reasons.insert(node.op.name(), reason);
        }
    }
    let list: Vec<_> = reasons.iter().map(|(name, reason)| format!("{name} ({reason})")).collect();
    let place = target.context.place();
    enforce!(
        list.is_empty(),
        Unimplemented,
        "fallbacks are forbidden, but these cannot run on {place}: {}",
        list.join(", ")
    );
    Ok(())
}

/// Leaves a light node on the host if all its operands have fallen back there, and no heavy node follows it.
fn keep_light_nodes_with_their_operands(graph: &mut Graph, pinned: &HashSet<NodeId>) {
    let worthwhile = nodes_worth_a_copy(graph, pinned);
    let mut follows_fallback = PerValue::<bool>::default();
    for id in graph.order.clone() {
        let is_stranded = is_stranded(graph, &graph[id], &follows_fallback);
        let node = &mut graph[id];
        if is_stranded && node.assignment.is_on_accelerator() && !worthwhile.contains(&id) {
            node.assignment.fall_back("its operands are on the CPU, and no heavy operator follows");
        }
        let stays_on_host = is_stranded && !node.assignment.is_on_accelerator();
        for &output in &node.outputs {
            follows_fallback[output] = stays_on_host || node.assignment.fallback.is_some();
        }
    }
}

/// Whether a node has computed operands, and all of them follow a fallback.
fn is_stranded(graph: &Graph, node: &Node, follows_fallback: &PerValue<bool>) -> bool {
    let is_computed = |&input: &ValueId| graph[input].definition != Definition::Constant;
    let computed: Vec<_> = node.data_inputs().filter(is_computed).collect();
    !computed.is_empty() && computed.iter().all(|&input| follows_fallback[input])
}

/// The nodes that have to be on the accelerator, and those that lead to one of them without leaving it.
fn nodes_worth_a_copy(graph: &Graph, pinned: &HashSet<NodeId>) -> HashSet<NodeId> {
    let mut is_wanted = PerValue::<bool>::default();
    let mut worthwhile = HashSet::new();
    for &id in graph.order.iter().rev() {
        let node = &graph[id];
        let belongs_there = node.op.is_heavy() || node.origin.stream.is_some() || pinned.contains(&id);
        let leads_there = node.outputs.iter().any(|&output| is_wanted[output]);
        if node.assignment.fallback.is_none() && (belongs_there || leads_there) {
            worthwhile.insert(id);
            for input in node.data_inputs() {
                is_wanted[input] = true;
            }
        }
    }
    worthwhile
}

/// Gives each view its operand's side, so that a rule on that side can match a pattern through it.
fn assign_views(graph: &mut Graph) {
    for id in graph.order.clone() {
        if graph[id].is_pure_view()
            && let Some(producer) = graph.producer(graph[id].inputs[0])
        {
            graph[id].assignment.side = graph[producer].assignment.side;
        }
    }
}
