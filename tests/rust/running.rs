//! Calling a loaded model: from several threads, with changing shapes, and with wrong inputs.

use fluid::{Model, Options, Tensor};

use crate::{fixture, inputs_for, run};

fn load(name: &str, threads: usize) -> Model {
    Model::load(fixture(&format!("paddle3-pir/{name}")), &Options::new().threads(threads)).unwrap()
}

#[test]
fn results_do_not_depend_on_the_threads() {
    for name in ["detector", "encoder"] {
        let alone = load(name, 1);
        let inputs = inputs_for(&alone, 16);
        let expected = run(&alone, &inputs).unwrap();
        for threads in [2, 5, 16, 64] {
            assert!(run(&load(name, threads), &inputs).unwrap() == expected, "{name} on {threads} threads");
        }
    }
}

#[test]
fn threads_share_a_model() {
    let model = &load("encoder", 2);
    std::thread::scope(|scope| {
        for extent in 1..5 {
            let inputs = inputs_for(model, extent);
            let alone = run(model, &inputs).unwrap();
            scope.spawn(move || {
                for _ in 0..20 {
                    assert_eq!(run(model, &inputs).unwrap(), alone);
                }
            });
        }
    });
}

#[test]
fn a_shape_that_depends_on_data_is_planned_again() {
    let model = load("shapes", 1);
    let x = Tensor::new(&[1, 6, 2], &[0.0_f32; 12]).unwrap();
    for count in [3, 0, 3] {
        let count_tensor = Tensor::new(&[1], &[count as i64]).unwrap();
        let outputs = model.run(&[("x", &x), ("count", &count_tensor)]).unwrap();
        assert_eq!(outputs.last().unwrap().shape(), [count + 2, 6, 2]);
    }
}

#[test]
fn writing_an_output_changes_no_other_and_no_later_call() {
    let model = load("shapes", 1);
    let inputs = inputs_for(&model, 2);
    let before = run(&model, &inputs).unwrap();
    let borrowed: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut outputs = model.run(&borrowed).unwrap();
    for (output, expected) in outputs.iter_mut().zip(&before) {
        assert_eq!(output.bytes().unwrap(), expected);
        output.bytes_mut().unwrap().fill(0xff);
    }
    assert_eq!(run(&model, &inputs).unwrap(), before);
}

#[test]
fn wrong_inputs_are_named() {
    let detector = load("detector", 1);
    let arithmetic = load("arithmetic", 1);
    let zeros = |shape: &[usize]| Tensor::zeros(fluid::DType::F32, shape).unwrap();
    let image = zeros(&[1, 3, 8, 8]);
    let too_wide = Tensor::new(&[1, 4], &[1_i64 << 40; 4]).unwrap();
    let errors = [
        detector.run(&[]),
        detector.run(&[("picture", &image)]),
        detector.run(&[("image", &image), ("image", &image)]),
        detector.run(&[("image", &zeros(&[3, 8, 8]))]),
        detector.run(&[("image", &zeros(&[1, 8, 8, 3]))]),
        detector.run(&[("image", &image.cast(fluid::DType::U8).unwrap())]),
        arithmetic.run(&[("x", &zeros(&[1, 3, 5])), ("n", &too_wide)]),
    ];
    insta::assert_snapshot!(errors.map(|outcome| outcome.unwrap_err().to_string()).join("\n"));
}
