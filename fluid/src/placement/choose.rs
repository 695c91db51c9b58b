//! Which nodes run on the accelerator.
//!
//! A node does if the accelerator has a kernel for it, with two exceptions. Arithmetic on shapes stays on
//! the host, where its results are needed. And after a fallback the program returns to the accelerator only
//! on its way to a heavy operator, since a light one costs less than its copies.

use std::collections::BTreeMap;
use std::sync::Arc;

use phi::kernel::PrepareContext;
use phi::ops::{Binary, Role, Transfer};
use phi::registry::{self, SelectedKernel};
use phi::{Context, Op, Place, Result, enforce};

use crate::ir::{Definition, Graph, Node, NodeId, PerValue, ValueId};
use crate::lower::Target;
use crate::passes::split_bias;

pub(super) fn choose_sides(graph: &mut Graph, target: &Target) -> Result<()> {
    let (mut renamed, mut is_shape) = (PerValue::<Option<ValueId>>::default(), PerValue::<bool>::default());
    let mut pending: Vec<_> = graph.order.drain(..).rev().collect();
    while let Some(id) = pending.pop() {
        graph[id].inputs.iter_mut().for_each(|input| *input = renamed[*input].unwrap_or(*input));
        let node = graph[id].clone();
        let is_arithmetic_on_shapes = is_arithmetic_on_shapes(graph, &node, &is_shape);
        node.outputs.iter().for_each(|&output| is_shape[output] = is_arithmetic_on_shapes);
        if is_arithmetic_on_shapes || !needs_a_side(&*node.op) {
            graph.order.push(id);
            continue;
        }
        let mut found = device_kernel(graph, &node.op, &node.inputs, &node, target)?;
        // Few devices have products with a bias, but a product and a sum will do.
        if let (Err(_), Some((plain, bias))) = (&found, split_bias(graph, &node)) {
            found = device_kernel(graph, &plain, &node.inputs[..2], &node, target)?;
            if let Ok(kernel) = found {
                let product = graph.append(plain, &node.inputs[..2], node.origin.clone())?[0];
                graph
                    .producer(product)
                    .into_iter()
                    .for_each(|id| graph[id].device_kernel = Some(kernel.clone()));
                let operands = [product, graph.add_constant(bias)];
                let sum = graph.add_node(Arc::new(Binary::Add), &operands, node.origin)?;
                renamed[node.outputs[0]] = Some(graph[sum].outputs[0]);
                pending.push(sum);
                continue;
            }
        }
        match found {
            Ok(kernel) => graph[id].device_kernel = Some(kernel),
            Err(reason) => graph[id].origin.fallback = Some(reason.into()),
        }
        graph.order.push(id);
    }
    graph.outputs.iter_mut().for_each(|(_, output)| *output = renamed[*output].unwrap_or(*output));
    if target.allows_fallback {
        keep_light_nodes_with_their_operands(graph)
    } else {
        refuse_fallbacks(graph, target.context.place())?
    }
    Ok(())
}

/// Views and loops work on tensors wherever they are. A transfer runs on one of the accelerator's streams.
pub(super) fn needs_a_side(op: &dyn Op) -> bool {
    op.downcast::<Transfer>().is_some() || !(op.reads_anywhere() || (op.is_view() && !op.has_effects()))
}

fn is_arithmetic_on_shapes(graph: &Graph, node: &Node, is_shape: &PerValue<bool>) -> bool {
    let operands = || node.inputs.iter().enumerate().map(|(index, &input)| (node.op.role(index), input));
    let is_derived =
        |(role, input): (Role, ValueId)| role == Role::Shape || (role == Role::Data && is_shape[input]);
    let is_known = |operand @ (role, input)| {
        is_derived(operand) || role == Role::Attribute || graph.constant(input).is_some()
    };
    let is_plain = !node.op.has_effects() && !node.op.reads_anywhere();
    is_plain && operands().any(is_derived) && operands().all(is_known)
}

/// The accelerator's kernel, or why there is none.
fn device_kernel(
    graph: &Graph,
    op: &Arc<dyn Op>,
    inputs: &[ValueId],
    node: &Node,
    target: &Target,
) -> Result<Result<Arc<SelectedKernel>, String>> {
    let place = target.context.place();
    let context = PrepareContext { inputs: &graph.facts(inputs), device: &target.context };
    Ok(
        match registry::supports(&**op, &context, phi::Precision::Exact)
            .context(|| format!("in {}", node.origin))?
        {
            registry::Search { found: Some((choice, ())), .. } => {
                let names = [choice.name, op.name(), node.origin.name.trim_start_matches("pd_op.")];
                let is_listed = target.black_list.iter().any(|listed| names.contains(&&**listed));
                if is_listed && choice.is_replaceable() {
                    Err("it is in CUSTOM_DEVICE_BLACK_LIST".into())
                } else {
                    Ok(Arc::new(registry::select(op, &context, phi::Precision::Exact)?))
                }
            }
            registry::Search { refusals: declined, .. } => {
                Err(match (declined.last(), context.inputs.first()) {
                    (Some(registry::Refusal { kernel: name, reason: why }), Some(first)) => {
                        format!("the {name} kernel of {place} declined {}: {why}", first.dtype)
                    }
                    _ => format!("{place} has no kernel for it"),
                })
            }
        },
    )
}

fn refuse_fallbacks(graph: &Graph, place: &Place) -> Result<()> {
    let fallbacks = graph.nodes().filter_map(|node| Some((node.op.name(), node.origin.fallback.as_ref()?)));
    let list: Vec<_> =
        fallbacks.collect::<BTreeMap<_, _>>().iter().map(|(name, why)| format!("{name} ({why})")).collect();
    enforce!(
        list.is_empty(),
        Unimplemented,
        "fallbacks are forbidden, but these cannot run on {place}: {}",
        list.join(", ")
    );
    Ok(())
}

fn keep_light_nodes_with_their_operands(graph: &mut Graph) {
    let data = |node: &Node| {
        let operands = node.inputs.iter().enumerate().filter(|&(index, _)| node.op.role(index) == Role::Data);
        operands.map(|(_, &input)| input).collect::<Vec<_>>()
    };
    // Backwards: which values reach, without leaving the accelerator, a node that has to be there.
    let (mut is_wanted, mut worthwhile) = (PerValue::<bool>::default(), Vec::<(NodeId, bool)>::new());
    for &id in graph.order.iter().rev() {
        let node = &graph[id];
        let is_pinned = node.op.is_heavy()
            || node.origin.stream.is_some()
            || node.device_kernel.as_ref().is_some_and(|k| !k.info.is_replaceable());
        let leads_on = node.outputs.iter().any(|&output| is_wanted[output]);
        let is_worthwhile = node.origin.fallback.is_none() && (is_pinned || leads_on);
        data(node).into_iter().for_each(|input| is_wanted[input] |= is_worthwhile);
        worthwhile.push((id, is_worthwhile));
    }
    let mut follows_fallback = PerValue::<bool>::default();
    for (id, is_worthwhile) in worthwhile.into_iter().rev() {
        let mut computed = data(&graph[id])
            .into_iter()
            .filter(|&input| graph[input].definition != Definition::Constant)
            .peekable();
        let is_stranded = computed.peek().is_some() && computed.all(|input| follows_fallback[input]);
        let node = &mut graph[id];
        if is_stranded && !is_worthwhile && node.device_kernel.take().is_some() {
            node.origin.fallback = Some("its operands are on the CPU, and no heavy operator follows".into());
        }
        let stays = node.origin.fallback.is_some() || (is_stranded && node.device_kernel.is_none());
        node.outputs.iter().for_each(|&output| follows_fallback[output] = stays);
    }
}
