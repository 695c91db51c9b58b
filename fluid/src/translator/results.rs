//! Saying which tensors an operator's results are.

use phi::{DType, Op, Result, enforce_eq};

use super::SourceOp;
use crate::format::{Declared, Slot, VariableId};
use crate::ir::ValueId;

impl<'a, 'p> SourceOp<'a, 'p> {
    /// Appends the operator that gives the result.
    pub fn emit(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<()> {
        let results = self.push_many(op, inputs)?;
        self.bind(0, &results)
    }

    /// Appends the operator that gives all the results, in order.
    pub fn emit_each(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<()> {
        let results = self.push_many(op, inputs)?;
        self.bind_each(&results)
    }

    /// Appends an operator that gives its operand back, for the sake of its effect.
    pub fn emit_effect(&mut self, op: impl Op) -> Result<()> {
        let operand = self.input(0)?;
        let result = self.push(op, &[operand])?;
        self.bind_unless_in_place(&[result])
    }

    /// For results that are the operands again. In place nothing changes, so a parameter is not updated.
    pub fn bind_unless_in_place(&mut self, results: &[ValueId]) -> Result<()> {
        let operands = self.operation.inputs.first().map_or(&[][..], |slot| &slot.variables);
        if [operands, &[]].contains(&self.output_variables(0)) { Ok(()) } else { self.bind(0, results) }
    }

    /// The variables of a result; none if it is absent.
    pub fn output_variables(&self, position: usize) -> &'a [VariableId] {
        let (outputs, names) =
            (&self.operation.outputs, self.import.output_slots.get(position).unwrap_or(&""));
        let is_named = |slot: &&Slot| names.split('|').any(|name| name == slot.name);
        (if self.is_legacy() { outputs.iter().find(is_named) } else { outputs.get(position) })
            .map_or(&[], |slot| &slot.variables)
    }

    /// The number of tensors in a result that is a list.
    pub fn result_count(&self, position: usize) -> usize {
        self.output_variables(position)
            .iter()
            .map(|&variable| self.scope.program.variables[variable].items.unwrap_or(1))
            .sum()
    }

    fn declared(&self, position: usize) -> Option<&'p Declared> {
        self.scope.program.variables[*self.output_variables(position).first()?].declared.as_ref()
    }

    pub fn declared_rank(&self, position: usize) -> Option<usize> {
        self.declared(position).map(|declared| declared.shape.len())
    }

    pub fn declared_dtype(&self, position: usize) -> Option<DType> {
        self.declared(position).map(|declared| declared.dtype)
    }

    /// Gives a PIR operand a new value, as an in-place operator does.
    pub fn overwrite(&mut self, position: usize, value: ValueId) -> Result<()> {
        let mut variables = self.operation.inputs.get(position).into_iter().flat_map(|slot| &slot.variables);
        variables.try_for_each(|&variable| self.scope.write(variable, &[value]))
    }

    /// Says which tensor the only result is.
    pub fn give(&mut self, value: ValueId) -> Result<()> {
        self.bind(0, &[value])
    }

    /// Binds one tensor to each result that the operator has.
    pub fn bind_each(&mut self, values: &[ValueId]) -> Result<()> {
        values.iter().enumerate().try_for_each(|(position, &value)| self.bind_wanted(position, |_| Ok(value)))
    }

    /// Binds a result if the operator has it. A backward pass leaves out the gradients that nothing needs.
    pub fn bind_wanted(
        &mut self,
        position: usize,
        compute: impl FnOnce(&mut Self) -> Result<ValueId>,
    ) -> Result<()> {
        if self.output_variables(position).is_empty() {
            return Ok(());
        }
        compute(self).and_then(|result| self.bind(position, &[result]))
    }

    /// Binds a result that later operators may read, but that does not update a parameter.
    pub fn bind_transient(&mut self, position: usize, value: ValueId) {
        self.output_variables(position).iter().for_each(|&variable| self.scope.define(variable, value));
    }

    /// Says which tensors a result is.
    pub fn bind(&mut self, position: usize, values: &[ValueId]) -> Result<()> {
        let variables = self.output_variables(position);
        if !self.is_legacy() {
            return variables.iter().try_for_each(|&variable| self.scope.write(variable, values));
        }
        enforce_eq!(
            variables.len(),
            values.len(),
            InvalidArgument,
            "the operator has the wrong number of outputs"
        );
        for (&variable, &(mut value)) in variables.iter().zip(values) {
            // Paddle had no 0-D tensors before 2.5. Only the declaration tells which kind a program means.
            let declared = self.scope.program.variables[variable].declared.as_ref();
            if self.fact(value).rank() == Some(0)
                && declared.is_some_and(|declared| declared.shape.len() == 1)
            {
                value = self.unsqueeze(value, &[0])?;
            }
            self.scope.write(variable, &[value])?;
        }
        Ok(())
    }
}
