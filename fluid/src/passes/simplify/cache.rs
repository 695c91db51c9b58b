//! Storing a loop's cache of keys or values with its tokens first, so that it can grow in place.
//!
//! A decoder appends to `[batch, heads, tokens, channels]` in each step, which moves every head but the first. With
//! the tokens first, a step only adds to the end. The products in the loop get the cache through a transpose, which
//! attention reads through. Where it is not attention, that transpose costs what the concatenation did.

use std::collections::HashMap;
use std::sync::Arc;

use phi::ops::{Attention, Concat, MatMul, Role, Transpose};
use phi::{Fact, Result, shape};

use crate::ir::{Control, Graph, Node, NodeId, Origin, PerValue, ValueId};
use crate::target::Target;

/// The `cache` pass.
pub(crate) fn put_cached_tokens_first(graph: &mut Graph, target: &Target) -> Result<()> {
    for id in std::mem::take(&mut graph.order) {
        graph.redirect(id);
        if let Some(body) = Control::loop_body(&graph[id]) {
            let caches = find_caches(body, target);
            if !caches.is_empty() {
                let body = rewrite_body(body.clone(), &caches)?;
                append_loop(graph, id, body, &caches)?;
                continue;
            }
        }
        graph.order.push(id);
    }
    graph.redirect_outputs();
    Ok(())
}

/// A variable of a loop that each step extends.
struct Cache {
    /// Its position among the body's inputs, and among the loop's results.
    variable: usize,
    /// The node in the body that extends it.
    concat: NodeId,
    /// The transpose that brings the axis that grows to the front.
    store: Transpose,
    /// The inverse of that.
    restore: Transpose,
}

/// How a loop's body uses the elements of a value.
#[derive(Clone, Copy, Default)]
struct Reads {
    /// The operands and outputs that it is.
    all: usize,
    /// Those of them that attention may take over: right operands of products, and transposes.
    by_products: usize,
}

fn count_reads(body: &Graph) -> PerValue<Reads> {
    let mut reads = PerValue::<Reads>::default();
    for output in &body.outputs {
        reads[output.value].all += 1;
    }
    for node in body.nodes() {
        for (operand, &input) in node.inputs.iter().enumerate() {
            let is_right_operand = operand == 1 && node.op.downcast::<MatMul>().is_some();
            reads[input].all += usize::from(node.op.role(operand) != Role::Shape);
            reads[input].by_products +=
                usize::from(is_right_operand || node.op.downcast::<Transpose>().is_some());
        }
    }
    reads
}

fn find_caches(body: &Graph, target: &Target) -> Vec<Cache> {
    let reads = count_reads(body);
    // The first output is the condition.
    (0..body.outputs.len() - 1).filter_map(|variable| as_cache(body, variable, &reads, target)).collect()
}

/// A variable, if the body only appends to it along an inner axis, and multiplies by the outcome.
fn as_cache(body: &Graph, variable: usize, reads: &PerValue<Reads>, target: &Target) -> Option<Cache> {
    let old = body.inputs[variable].value;
    let new = body.outputs[variable + 1].value;
    let concat = body.producer(new)?;
    let Concat { axis } = *body[concat].op.downcast()?;
    let rank = body[old].fact.rank()?;
    let axis = shape::axis(axis, rank).ok()?;

    let is_appended_to = body[concat].inputs[0] == old && reads[old].all == 1;
    let is_attended_to = reads[new].by_products > 0 && reads[new].all == reads[new].by_products + 1;
    let is_inner_axis = axis > 0 && axis < rank - 1;
    if !(is_appended_to && is_attended_to && is_inner_axis) {
        return None;
    }
    if !target.place_has_kernel::<Attention>(body[old].fact.dtype) {
        return None;
    }
    let store = [axis].into_iter().chain(0..axis).chain(axis + 1..rank).collect();
    let restore = (1..=axis).chain([0]).chain(axis + 1..rank).collect();
    Some(Cache { variable, concat, store: Transpose(store), restore: Transpose(restore) })
}

/// Appends the loop `id` with its new body, between the transposes of its caches.
fn append_loop(graph: &mut Graph, id: NodeId, body: Graph, caches: &[Cache]) -> Result<()> {
    let Node { mut inputs, outputs, origin, .. } = graph[id].clone();
    for cache in caches {
        // The first operand is the condition.
        let operand = &mut inputs[cache.variable + 1];
        *operand = append_transpose(graph, &cache.store, *operand, &origin)?;
    }
    let mut results = graph.append(Arc::new(Control { blocks: vec![body] }), &inputs, origin.clone())?;
    for cache in caches {
        results[cache.variable] = append_transpose(graph, &cache.restore, results[cache.variable], &origin)?;
    }
    for (old, new) in outputs.into_iter().zip(results) {
        graph.replace(old, new);
    }
    Ok(())
}

/// Has a body take and yield its caches with their tokens first.
fn rewrite_body(mut body: Graph, caches: &[Cache]) -> Result<Graph> {
    let order = std::mem::take(&mut body.order);
    for cache in caches {
        let port = body.inputs[cache.variable].clone();
        let fact = &body[port.value].fact;
        let fact =
            Fact::new(fact.dtype, cache.store.permute(&fact.with_rank(cache.store.0.len(), "a cache")?));
        let stored = body.add_input(&port.name, fact);
        body.inputs.swap_remove(cache.variable);
        // Only its shape is still read, so this transpose never runs.
        let origin = body[cache.concat].origin.clone();
        let restored = append_transpose(&mut body, &cache.restore, stored, &origin)?;
        body.replace(port.value, restored);
    }

    let cache_by_concat: HashMap<_, _> = caches.iter().map(|cache| (cache.concat, cache)).collect();
    for id in order {
        body.redirect(id);
        match cache_by_concat.get(&id) {
            Some(cache) => append_concat(&mut body, cache)?,
            None => body.order.push(id),
        }
    }
    body.redirect_outputs();
    Ok(body)
}

/// Appends the concatenation that extends a cache along its first axis, and yields the outcome.
fn append_concat(body: &mut Graph, cache: &Cache) -> Result<()> {
    let Node { inputs, outputs, origin, .. } = body[cache.concat].clone();
    let mut parts = vec![body.inputs[cache.variable].value];
    for &addition in &inputs[1..] {
        parts.push(append_transpose(body, &cache.store, addition, &origin)?);
    }
    let stored = body.append(Arc::new(Concat { axis: 0 }), &parts, origin.clone())?[0];
    body.outputs[cache.variable + 1].value = stored;
    let restored = append_transpose(body, &cache.restore, stored, &origin)?;
    body.replace(outputs[0], restored);
    Ok(())
}

fn append_transpose(graph: &mut Graph, op: &Transpose, x: ValueId, origin: &Origin) -> Result<ValueId> {
    Ok(graph.append(Arc::new(op.clone()), &[x], origin.clone())?[0])
}
