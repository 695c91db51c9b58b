//! An entry in the table of operators: its names in both formats, and the function that translates it.

use phi::Result;

use super::schema::{Names, Schema};
use super::scope::Scope;
use super::source_op::SourceOp;
use crate::format::{Format, Operation};
use crate::ir::Origin;

/// Reads an operator's operands and attributes, appends its nodes, and binds its results.
pub(super) type Translate = fn(&mut SourceOp) -> Result<()>;

/// How one operator, or several that mean the same, is translated.
pub(super) struct Import {
    translate: Translate,
    pir_names: Names,
    legacy_names: Names,
    schema: Schema,
}

impl Import {
    /// An import that has no names yet, and whose only legacy result is `Out`.
    pub const fn new(translate: Translate) -> Self {
        let schema = Schema { input_slots: &[], output_slots: &["Out"], harmless: &[] };
        Self { translate, pir_names: &[], legacy_names: &[], schema }
    }

    /// Sets its names in PIR. The dialect is `pd_op` unless one is given.
    pub const fn pir(mut self, names: Names) -> Self {
        self.pir_names = names;
        self
    }

    /// Sets its names in the legacy format, and the slots of its operands in PIR's order.
    pub const fn legacy(mut self, names: Names, input_slots: Names) -> Self {
        self.legacy_names = names;
        self.schema.input_slots = input_slots;
        self
    }

    /// Sets the same names in both formats.
    pub const fn both(self, names: Names, input_slots: Names) -> Self {
        self.pir(names).legacy(names, input_slots)
    }

    /// Sets the legacy slots of its results, in PIR's order.
    pub const fn outputs(mut self, output_slots: Names) -> Self {
        self.schema.output_slots = output_slots;
        self
    }

    /// Sets the attributes that it may leave unread.
    pub const fn ignoring(mut self, harmless: Names) -> Self {
        self.schema.harmless = harmless;
        self
    }

    /// Its names as a file of this format spells them.
    pub fn names(&self, format: Format) -> Vec<String> {
        let with_dialect =
            |name: &&str| if name.contains('.') { name.to_string() } else { format!("pd_op.{name}") };
        match format {
            Format::Legacy => self.legacy_names.iter().map(|name| name.to_string()).collect(),
            Format::Pir => self.pir_names.iter().map(with_dialect).collect(),
        }
    }

    /// Translates one operation into the scope's current block.
    pub fn run(&'static self, scope: &mut Scope, operation: &Operation, origin: Origin) -> Result<()> {
        let mut op = SourceOp::new(scope, operation, &self.schema, origin)?;
        if let Err(error) = (self.translate)(&mut op) {
            if !op.lacked_rank() {
                return Err(error);
            }
            // Declared ranks can be wrong, so they are the last resort.
            op.trust_declared_ranks();
            (self.translate)(&mut op)?;
        }
        op.finish()
    }
}
