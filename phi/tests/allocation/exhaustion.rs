//! A lack of memory is an error in every operator. An allocation that cannot fail aborts this whole binary.

use std::sync::Arc;

use phi::ops::{Concat, DynamicAttrOp, Op, Sections, Split, Squeeze, Transpose, WithRank};
use phi::scope::Budget;
use phi::{DType, DenseTensor, ErrorKind, Fact};

use crate::allocator::{measure, with_allowance};
use crate::cases::{self, Case};

fn assert_exhausted(case: &Case, outcome: phi::Result<()>) {
    let name = case.op.name();
    let Err(error) = outcome else { panic!("{name} did not notice that memory ran out") };
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{name}: {error}");
}

#[test]
fn each_refused_block_is_an_error() {
    for case in cases::all() {
        let operands = case.operands();
        let usage = measure(|| case.run(&operands).unwrap());
        assert!(usage.large_requests > 0, "the case of {} is too small to show anything", case.op.name());
        for allowance in 0..usage.large_requests {
            assert_exhausted(&case, with_allowance(allowance, || case.run(&operands)));
        }
    }
}

#[test]
fn temporaries_count_toward_the_memory_limit_while_they_live() {
    for case in cases::all() {
        // A split has no temporaries. Its large blocks are the lists of results that it hands to its caller.
        if case.op.downcast::<Split>().is_some() {
            continue;
        }
        let operands = case.operands();
        let peak = measure(|| case.run(&operands).unwrap()).peak_large_bytes;

        let limit = peak / 4 * 3;
        let tight = Budget::new(limit);
        assert_exhausted(&case, Budget::apply(Some(&tight), || case.run(&operands)));
        assert!(
            Budget::apply(Some(&tight), || Budget::charge(limit)).is_ok(),
            "{} kept a charge",
            case.op.name()
        );

        let ample = Budget::new(2 * peak);
        Budget::apply(Some(&ample), || case.run(&operands)).unwrap();
    }
}

#[test]
fn a_huge_attribute_is_an_error_in_a_shape_rule() {
    let unranked = Fact { dtype: DType::F32, shape: None, value: None };
    let numbers = Fact::from(DenseTensor::zeros(DType::I64, &[100_000]).unwrap());
    let refuses = |op: &dyn Op, inputs: &[&Fact]| with_allowance(0, || op.infer(inputs).is_err());

    assert!(refuses(&WithRank(1 << 40), &[&unranked]));
    assert!(refuses(&Transpose((0..100_000).collect()), &[&unranked]));
    assert!(refuses(&Split { axis: 0, sections: Sections::Equal(1 << 40) }, &[&unranked]));
    let too_many = Split { axis: 0, sections: Sections::Sized(vec![Some(1); 2000]) };
    assert!(refuses(&too_many, &[&Fact::sized(DType::F32, &[7])]));
    let dynamic = DynamicAttrOp {
        example: Arc::new(Concat { axis: 0 }),
        operands: 1,
        build: Box::new(|numbers| Ok(Arc::new(Squeeze(numbers.to_vec())))),
    };
    assert!(refuses(&dynamic, &[&unranked, &numbers]));
}
