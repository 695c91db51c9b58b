//! Calls.

use fluid::{Model, Options, Tensor};

use crate::{fixture, inputs_for, run};

fn load(name: &str, threads: usize) -> Model {
    Model::load(fixture(&format!("paddle3-pir/{name}")), &Options::new().threads(threads)).unwrap()
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let models = [1, 2, 5].map(|threads| load("detector", threads));
    let inputs = inputs_for(&models[0], 16);
    let answers = models.map(|model| run(&model, &inputs).unwrap());
    assert!(answers[0] == answers[1] && answers[0] == answers[2]);
}

#[test]
fn threads_share_a_model() {
    let model = &load("encoder", 2);
    std::thread::scope(|scope| {
        for extent in 1..5 {
            let inputs = inputs_for(model, extent);
            let alone = run(model, &inputs).unwrap();
            scope.spawn(move || (0..20).for_each(|_| assert_eq!(run(model, &inputs).unwrap(), alone)));
        }
    });
}

#[test]
fn a_shape_that_depends_on_data_is_planned_again() {
    let (model, x) = (load("shapes", 1), Tensor::new(&[1, 6, 2], &[0.0_f32; 12]).unwrap());
    for count in [3, 0, 3] {
        let outputs =
            model.run(&[("x", &x), ("count", &Tensor::new(&[1], &[count as i64]).unwrap())]).unwrap();
        assert_eq!(outputs.last().unwrap().shape(), [count + 2, 6, 2]);
    }
}

#[test]
fn writing_an_output_changes_no_other_and_no_later_call() {
    let model = load("shapes", 1);
    let inputs = inputs_for(&model, 2);
    let before = run(&model, &inputs).unwrap();
    let mut outputs =
        model.run(&inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect::<Vec<_>>()).unwrap();
    for (output, expected) in outputs.iter_mut().zip(&before) {
        assert_eq!(output.bytes().unwrap(), expected);
        output.bytes_mut().unwrap().fill(0xff);
    }
    assert_eq!(run(&model, &inputs).unwrap(), before);
}

#[test]
fn wrong_inputs_are_named() {
    let (detector, arithmetic) = (load("detector", 1), load("arithmetic", 1));
    let zeros = |shape: &[usize]| Tensor::zeros(fluid::DType::F32, shape).unwrap();
    let (image, too_wide) = (zeros(&[1, 3, 8, 8]), Tensor::new(&[1, 4], &[1_i64 << 40; 4]).unwrap());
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
