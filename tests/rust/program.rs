//! Programs with operators that Paddle's inference export never writes, and what they do on any place.

use fluid::{Model, Options, Place, Tensor};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// A PIR operator. Its results are `float32[?]`, and a `data` operator may have a place among its attributes.
pub fn op(name: &str, inputs: &[i64], outputs: &[i64], attributes: Value) -> Value {
    let tensor = json!({"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1], "NCHW", [], 0]});
    let attributes =
        attributes.as_object().unwrap().iter().map(|(name, value)| json!({"N": name, "AT": {"D": value}}));
    json!({
        "#": name,
        "I": inputs.iter().map(|id| json!({"%": id})).collect::<Value>(),
        "O": outputs.iter().map(|id| json!({"%": id, "TT": tensor})).collect::<Value>(),
        "A": attributes.collect::<Value>(),
    })
}

fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

pub fn pir(ops: &[Value]) -> NamedTempFile {
    let program = json!({"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [{"blocks": [{"ops": ops}]}]}});
    file(program.to_string().as_bytes())
}

fn number(field: u8, value: u8) -> Vec<u8> {
    vec![field << 3, value]
}

fn message(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}

/// `data` at `sim:2`, `relu`, `c_sync_calc_stream` in place and `shadow_output`, as a `ProgramDesc`.
pub fn legacy() -> NamedTempFile {
    let text = |field, text: &str| message(field, text.as_bytes());
    let slot = |field, slot, name| message(field, &[text(1, slot), text(2, name)].concat());
    let int = |name, value| message(4, &[text(1, name), number(2, 0), number(3, value)].concat());
    let string = |name, value| message(4, &[text(1, name), number(2, 2), text(5, value)].concat());
    let vector =
        message(2, &[number(1, 7), message(3, &message(1, &[number(1, 5), number(2, 2)].concat()))].concat());
    let place =
        [int("place", 9), int("place_device_id", 2), string("place_device_type", "sim"), int("dtype", 0)];
    let ops = [
        [text(3, "data"), slot(2, "out", "x"), place.concat()],
        [text(3, "relu"), slot(1, "X", "x"), slot(2, "Out", "y")],
        [text(3, "c_sync_calc_stream"), slot(1, "X", "y"), slot(2, "Out", "y")],
        [text(3, "shadow_output"), slot(1, "x", "y"), string("name", "result")],
    ];
    let variables = ["x", "y"].map(|name| message(3, &[text(1, name), vector.clone()].concat()));
    file(&message(
        1,
        &[number(1, 0), variables.concat(), ops.map(|op| message(4, &op.concat())).concat()].concat(),
    ))
}

/// Two branches on streams of their own, which meet on the default one.
pub fn two_streams() -> NamedTempFile {
    pir(&[
        op("1.data", &[], &[1], json!({"name": "x", "place": [0, 0, ""]})),
        op("1.relu", &[1], &[2], json!({"execution_stream": "left"})),
        op("1.multiply", &[1, 1], &[3], json!({"execution_stream": "right", "stream_priority": -1})),
        op("1.add", &[2, 3], &[4], json!({"execution_stream": "auto"})),
        op("1.add", &[4, 1], &[5], json!({})),
        op("1.add", &[5, 2], &[6], json!({})),
        op("1.fetch", &[6], &[7], json!({"name": "y", "col": 0})),
    ])
}

/// Each operator that moves or shows a tensor.
pub fn transfers() -> NamedTempFile {
    pir(&[
        op("1.data", &[], &[1], json!({"name": "x", "place": [1, 0, ""]})),
        op("1.memcpy_h2d", &[1], &[2], json!({"dst_place_type": 1})),
        op("1.print", &[2], &[3], json!({"message": "here", "first_n": 1})),
        op("1.memcpy", &[3], &[4], json!({"dst_place_type": 0})),
        op("0.combine", &[4, 1], &[5], json!({})),
        op("1.shadow_feed_tensors", &[5], &[6], json!({"dst_place_type": 1})),
        op("0.split", &[6], &[7, 8], json!({})),
        op("1.add", &[7, 8], &[9], json!({})),
        op("1.sync_calc_stream", &[9], &[10], json!({})),
        op("0.shadow_output", &[10], &[], json!({"output_name": "y"})),
    ])
}

/// A branch on whether the input's sum is above its minimum.
pub fn branch() -> NamedTempFile {
    let region = |name, result| json!({"blocks": [{"ops": [op(name, &[1], &[result], json!({})), op("2.yield", &[result], &[], json!({}))]}]});
    let mut branch = op("1.if", &[4], &[7], json!({}));
    branch["regions"] = json!([region("1.relu", 5), region("1.square", 6)]);
    pir(&[
        op("1.data", &[], &[1], json!({"name": "x"})),
        op("1.sum", &[1], &[2], json!({"axis": []})),
        op("1.min", &[1], &[3], json!({"axis": []})),
        op("1.greater_than", &[2, 3], &[4], json!({})),
        branch,
        op("1.fetch", &[7], &[8], json!({"name": "y", "col": 0})),
    ])
}

pub fn assert_answers(place: &Place) {
    let cases = [
        (legacy(), [-1.0, 3.0], [0.0, 3.0]),
        (two_streams(), [-1.0, 3.0], [0.0, 18.0]),
        (transfers(), [-1.0, 3.0], [-2.0, 6.0]),
        (branch(), [-1.0, 3.0], [0.0, 3.0]),
        (branch(), [-1.0, -3.0], [1.0, 9.0]),
    ];
    for ((program, x, y), optimize) in cases.iter().flat_map(|case| [(case, true), (case, false)]) {
        let model = Model::load(program, &Options::new().place(place.clone()).optimize(optimize)).unwrap();
        let x = Tensor::new::<f32>(&[2], x).unwrap();
        for x in [x.to(place, None).unwrap(), x] {
            assert_eq!(model.run(&[("x", &x)]).unwrap()[0].data::<f32>().unwrap(), y);
            assert_eq!(model.run_on_device(&[("x", &x)]).unwrap()[0].place(), place);
        }
    }
}

#[test]
fn they_run_on_the_cpu() {
    assert_answers(&Place::Cpu);
}

#[test]
fn a_custom_place_reaches_the_ir_from_both_formats() {
    let pir = pir(&[
        op("1.data", &[], &[1], json!({"name": "x", "place": [9, 2, "sim"]})),
        op("1.fetch", &[1], &[2], json!({"name": "y", "col": 0})),
    ]);
    for program in [legacy(), pir] {
        let ir = fluid::inspect(&program, &Options::new()).unwrap().ir("translated").unwrap();
        assert_eq!(ir.lines().next().unwrap(), "%0: float32[?] @sim:2 = input \"x\"");
    }
}
