//! Reads a drawn digit: `cargo run --package oarlock-example -- examples/digits`.

use fluid::{Model, Options, Tensor};

#[rustfmt::skip]
const DRAWING: [&str; 8] = [
    "..####..",
    "..####..",
    "....##..",
    "..#####.",
    "..####..",
    "...##...",
    "...#....",
    "..##....",
];

fn main() -> fluid::Result<()> {
    let path = std::env::args_os().nth(1).unwrap_or("examples/digits".into());
    let model = Model::load(path, &Options::new())?;
    let pixels: Vec<f32> = DRAWING.concat().chars().map(|pixel| f32::from(pixel == '#')).collect();
    let image = Tensor::new(&[1, 1, 8, 8], &pixels)?;
    let outputs = model.run(&[("image", &image)])?;
    let probabilities = outputs[0].data::<f32>()?;
    let likeliest = probabilities.iter().enumerate().max_by(|(_, a), (_, b)| a.total_cmp(b));
    if let Some((digit, probability)) = likeliest {
        println!("{digit}, with probability {probability:.2}");
    }
    Ok(())
}
