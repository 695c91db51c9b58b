//! Checking the invariants of a graph. Debug builds do so after every pass.

use phi::shape::Dim;
use phi::{Context, Fact, Result, enforce};

use super::graph::{Definition, Graph, NodeId, PerValue, ValueId};

impl Graph {
    pub fn verify(&self) -> Result<()> {
        let mut is_defined = PerValue::<bool>::default();
        for input in &self.inputs {
            is_defined[input.value] = true;
        }
        for &id in &self.order {
            self.verify_node(id, &mut is_defined).context(|| format!("in {}", self[id].origin))?;
        }
        for output in &self.outputs {
            self.verify_use(output.value, &is_defined)?;
        }
        Ok(())
    }

    fn verify_use(&self, value: ValueId, is_defined: &PerValue<bool>) -> Result<()> {
        if self[value].definition == Definition::Constant {
            enforce!(self.constant(value).is_some(), Fatal, "the constant {value:?} has no value");
        } else {
            enforce!(is_defined[value], Fatal, "{value:?} is used before it is defined");
        }
        Ok(())
    }

    fn verify_node(&self, id: NodeId, is_defined: &mut PerValue<bool>) -> Result<()> {
        let node = &self[id];
        for &input in &node.inputs {
            self.verify_use(input, is_defined)?;
        }
        let inferred = node.op.infer(&self.facts(&node.inputs))?;
        enforce!(inferred.len() == node.outputs.len(), Fatal, "the node has the wrong number of results");
        for (&output, inferred) in node.outputs.iter().zip(inferred) {
            let is_new = self.producer(output) == Some(id) && !is_defined[output];
            enforce!(is_new, Fatal, "{output:?} is defined twice");
            let recorded = &self[output].fact;
            enforce!(
                agree(recorded, &inferred),
                Fatal,
                "a result is recorded as {recorded}, but is {inferred}"
            );
            is_defined[output] = true;
        }
        Ok(())
    }
}

/// Whether one tensor could have both facts.
fn agree(a: &Fact, b: &Fact) -> bool {
    if a.dtype != b.dtype {
        return false;
    }
    let Some(a) = &a.shape else { return true };
    let Some(b) = &b.shape else { return true };
    let extents_agree = |(a, b): (&Dim, &Dim)| a.is_none() || b.is_none() || a == b;
    a.len() == b.len() && a.iter().zip(b).all(extents_agree)
}
