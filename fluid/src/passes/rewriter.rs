//! Applying local rules to a graph, in time proportional to its size.
//!
//! Nodes are visited in order, so a rule sees operands that are already rewritten. The nodes that a rule
//! makes are visited next, after the node that they replace has let go of its operands.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use phi::kernel::Decline;
use phi::ops::PerResult;
use phi::{Context, DenseTensor, Op, Result};

use crate::ir::{Definition, Graph, Node, NodeId, Origin, PerValue, ValueId, fold};

/// Folding may make a constant this large out of smaller ones. Beyond it, recomputing beats storing.
const MAX_GROWTH: usize = 1 << 16;

/// The value that replaces a node's only result, or the reason why there is none.
pub(super) type Outcome = Result<ValueId, Decline>;
pub(super) type Rule = fn(&mut Rewriter, &Node) -> Outcome;

/// Removes dead code, folds constants, and applies the first rule that fits to every other node.
pub(super) fn sweep(graph: &mut Graph, rules: &[&[Rule]]) -> Result<()> {
    let (uses, forwards, removed, fresh) = Default::default();
    let mut rewriter = Rewriter { graph, uses, forwards, removed, fresh, origin: None };
    let mut pending = rewriter.count_uses();
    while let Some(id) = pending.pop() {
        if !rewriter.removed.contains(&id) {
            rewriter.visit(id, rules).context(|| format!("in {}", rewriter.graph[id].origin))?;
            pending.extend(rewriter.fresh.drain(..).rev());
        }
    }
    rewriter.finish();
    Ok(())
}

/// A graph while it is swept.
pub(super) struct Rewriter<'a> {
    graph: &'a mut Graph,
    uses: PerValue<usize>,
    /// What has taken a value's place. Its users find out when they are visited.
    forwards: PerValue<Option<ValueId>>,
    removed: HashSet<NodeId>,
    fresh: Vec<NodeId>,
    /// That of the node being visited.
    origin: Option<Origin>,
}

impl Deref for Rewriter<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl Rewriter<'_> {
    /// The operator of type `T` that gives a value, and its node.
    pub fn source<T: Op + Clone>(&self, value: ValueId) -> Result<(T, Node), Decline> {
        let node = &self.graph[self.producer(value).ok_or("the operand is not computed")?];
        Ok((op_of::<T>(node)?.clone(), node.clone()))
    }

    /// Declines unless the visited node is all that uses a value, and only once.
    pub fn require_sole_use(&self, value: ValueId) -> Result<(), Decline> {
        phi::kernel::require(self.uses[value] == 1, "the value has another use")
    }

    /// A constant to change. It is copied unless its one user is about to be replaced, and nothing else holds it.
    pub fn take_constant(&mut self, value: ValueId) -> Result<DenseTensor, Decline> {
        let held = &mut self.graph[value].fact.value;
        let mut tensor =
            if self.uses[value] == 1 { held.take() } else { held.clone() }.ok_or("it is computed")?;
        Ok(if tensor.is_writable() && !tensor.is_shared() { tensor } else { tensor.deep_copy()? })
    }

    pub fn add_constant(&mut self, tensor: DenseTensor) -> ValueId {
        self.graph.add_constant(tensor)
    }

    /// Adds a node with one result, before the visited one.
    pub fn push(&mut self, op: impl Op, inputs: &[ValueId]) -> Outcome {
        self.push_shared(Arc::new(op), inputs, None)
    }

    /// Like [`Self::push`]. Errors will name `origin` if it is given, and otherwise the visited node's.
    pub fn push_shared(&mut self, op: Arc<dyn Op>, inputs: &[ValueId], origin: Option<Origin>) -> Outcome {
        let origin = origin.or(self.origin.clone()).ok_or("no node is being visited")?;
        let id = self.graph.add_node(op, inputs, origin)?;
        inputs.iter().for_each(|&input| self.uses[input] += 1);
        self.fresh.push(id);
        Ok(self.graph[id].outputs[0])
    }

    /// Takes the live nodes out of the order, last first.
    fn count_uses(&mut self) -> Vec<NodeId> {
        let mut order = std::mem::take(&mut self.graph.order);
        self.graph.outputs.iter().for_each(|&(_, output)| self.uses[output] += 1);
        order.reverse();
        order.retain(|&id| {
            let is_live = !self.is_dead(id);
            self.graph[id].inputs.iter().filter(|_| is_live).for_each(|&input| self.uses[input] += 1);
            is_live
        });
        order
    }

    fn is_dead(&self, id: NodeId) -> bool {
        !self.graph[id].op.has_effects()
            && self.graph[id].outputs.iter().all(|&output| self.uses[output] == 0)
    }

    fn resolve(&self, mut value: ValueId) -> ValueId {
        while let Some(next) = self.forwards[value] {
            value = next;
        }
        value
    }

    fn visit(&mut self, id: NodeId, rules: &[&[Rule]]) -> Result<()> {
        self.graph[id].inputs = self.graph[id].inputs.iter().map(|&input| self.resolve(input)).collect();
        let node = self.graph[id].clone();
        self.origin = Some(node.origin.clone());
        let Some(replacements) = self.rewrite(&node, rules)? else {
            self.graph.order.push(id);
            return Ok(());
        };
        for (&old, new) in node.outputs.iter().zip(replacements) {
            self.forwards[old] = Some(new);
            self.uses[new] += std::mem::take(&mut self.uses[old]);
        }
        self.remove(id);
        Ok(())
    }

    fn rewrite(&mut self, node: &Node, rules: &[&[Rule]]) -> Result<Option<PerResult<ValueId>>> {
        if node.op.has_effects() || node.device_kernel.is_some() {
            return Ok(None);
        }
        let held = node.inputs.iter().filter_map(|&input| self.constant(input)).map(DenseTensor::numel).sum();
        let folded = fold(&*node.op, &self.facts(&node.inputs), MAX_GROWTH.max(held));
        if let Some(results) = folded {
            return Ok(Some(results.into_iter().map(|result| self.add_constant(result)).collect()));
        }
        for rule in rules.iter().copied().flatten().filter(|_| node.outputs.len() == 1) {
            match rule(self, node) {
                Ok(value) => return Ok(Some([value].into())),
                Err(Decline::Failed(error)) => return Err(error),
                Err(Decline::Unsuited(_)) => {
                    debug_assert!(self.fresh.is_empty(), "a rule declines before it builds")
                }
            }
        }
        Ok(None)
    }

    /// Removes a node, and whatever only it was keeping alive.
    fn remove(&mut self, id: NodeId) {
        let mut doomed = vec![id];
        while let Some(id) = doomed.pop() {
            if !self.removed.insert(id) {
                continue;
            }
            for input in std::mem::take(&mut self.graph[id].inputs) {
                let input = self.resolve(input);
                self.uses[input] -= 1;
                self.release_if_unused(input);
                doomed.extend(self.producer(input).filter(|&producer| self.is_dead(producer)));
            }
        }
    }

    /// Frees superseded weights at once, so that folding never holds two copies of a model.
    fn release_if_unused(&mut self, value: ValueId) {
        if self.uses[value] == 0 && self.graph[value].definition == Definition::Constant {
            self.graph[value].fact.value = None;
        }
    }

    fn finish(mut self) {
        self.graph.order.retain(|id| !self.removed.contains(id));
        for index in 0..self.graph.outputs.len() {
            self.graph.outputs[index].1 = self.resolve(self.graph.outputs[index].1);
        }
        self.graph.values().for_each(|value| self.release_if_unused(value));
    }
}

/// A node's operator, if it has type `T`.
pub(super) fn op_of<T: Op>(node: &Node) -> Result<&T, Decline> {
    Ok(node.op.downcast().ok_or("it is another operator")?)
}
