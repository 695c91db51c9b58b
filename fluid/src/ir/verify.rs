//! Checking the invariants of a graph.

use phi::{Context, Fact, Result, enforce};

use super::{Definition, Graph, NodeId, PerValue, ValueId};

impl Graph {
    pub fn verify(&self) -> Result<()> {
        let mut defined = PerValue::<bool>::default();
        self.inputs.iter().for_each(|&(_, input)| defined[input] = true);
        for &id in &self.order {
            self.verify_node(id, &mut defined).context(|| format!("in {}", self[id].origin))?;
        }
        self.outputs.iter().try_for_each(|&(_, output)| self.verify_use(output, &defined))
    }

    fn verify_use(&self, value: ValueId, defined: &PerValue<bool>) -> Result<()> {
        if self[value].definition == Definition::Constant {
            enforce!(self.constant(value).is_some(), Fatal, "the constant {value:?} has no value");
        } else {
            enforce!(defined[value], Fatal, "{value:?} is used before it is defined");
        }
        Ok(())
    }

    fn verify_node(&self, id: NodeId, defined: &mut PerValue<bool>) -> Result<()> {
        let node = &self[id];
        node.inputs.iter().try_for_each(|&input| self.verify_use(input, defined))?;
        let inferred = node.op.infer(&self.facts(&node.inputs))?;
        enforce!(inferred.len() == node.outputs.len(), Fatal, "the node has the wrong number of results");
        for (&output, inferred) in node.outputs.iter().zip(inferred) {
            let recorded = &self[output].fact;
            enforce!(
                self.producer(output) == Some(id) && !defined[output],
                Fatal,
                "{output:?} is defined twice"
            );
            enforce!(
                agree(recorded, &inferred),
                Fatal,
                "a result is recorded as {recorded}, but is {inferred}"
            );
            defined[output] = true;
        }
        Ok(())
    }
}

/// Whether one tensor could have both facts.
fn agree(a: &Fact, b: &Fact) -> bool {
    let same_shape = a.shape.as_ref().zip(b.shape.as_ref()).is_none_or(|(a, b)| {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.zip(*b).is_none_or(|(a, b)| a == b))
    });
    a.dtype == b.dtype && same_shape
}
