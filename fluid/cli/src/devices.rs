//! `oarlock devices`, which lists the places that can be used, and why other backends cannot.

use phi::cpu::{CpuContext, Isa};
use phi::{ContextPool, Place, Result};

use crate::table::{row, table};

/// Returns the report to print.
pub(crate) fn execute() -> Result<String> {
    let pool = ContextPool::global();
    let host = describe_host(pool.get(&Place::Cpu)?.cpu());
    let mut found = Vec::new();
    for place in pool.places() {
        let description = match pool.get(&place) {
            Ok(context) => context.device().map_or_else(|| host.clone(), |device| device.description()),
            Err(error) => format!("cannot start: {}", error.message()),
        };
        found.push(row![place, description]);
    }
    let absent = pool.unavailable().into_iter().map(|(kind, reason)| row![kind, reason]);
    Ok(format!("Places\n{}Unavailable\n{}", table("<<", found), table("<<", absent)))
}

fn describe_host(cpu: &CpuContext) -> String {
    let available: Vec<&str> = Isa::available().into_iter().map(Isa::name).collect();
    format!("{} threads, using {} (of {})", cpu.threads(), cpu.isa(), available.join(", "))
}
