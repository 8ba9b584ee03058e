//! A matrix-vector product from custom vertices, one for each row, on the device that is named.
//!
//! `cargo run --release -p tremula --example matrix_vector -- IpuModel2`

use tremula::{
    Codelet, ComputeSet, Device, ElementType, Engine, Fields, Graph, Result, Sequence, Vertex,
};

const ROWS: usize = 8;
const COLUMNS: usize = 64;

struct DotProduct;

impl Codelet for DotProduct {
    fn compute(&self, fields: &mut Fields) -> Result<()> {
        let (row, vector) = (fields.input::<f32>("row")?, fields.input::<f32>("vector")?);
        fields.output::<f32>("sum")?[0] = row.iter().zip(vector).map(|(a, b)| a * b).sum();
        Ok(())
    }
}

fn main() -> Result<()> {
    run(&std::env::args().nth(1).unwrap_or("Cpu".into()))
}

fn run(device: &str) -> Result<()> {
    let device = Device::open(device)?;
    let graph = Graph::new(device.target());
    let entries: Vec<f32> = (0..ROWS * COLUMNS).map(|i| (i / COLUMNS) as f32).collect();
    let matrix = graph.constant(&[ROWS, COLUMNS], &entries, "matrix")?;
    let vector = graph.variable(ElementType::Float, &[COLUMNS], "vector")?;
    let product = graph.variable(ElementType::Float, &[ROWS], "product")?;

    let mut rows = ComputeSet::new("rows");
    for tile in 0..ROWS {
        let (row, sum) = (matrix.at(tile)?, product.at(tile)?);
        graph.set_tile(&row, tile)?;
        graph.set_tile(&sum, tile)?;
        let vertex = Vertex::new(DotProduct)
            .input("row", &row)
            .input("vector", &vector)
            .output("sum", &sum);
        rows.add(vertex.on_tile(tile).cycles(20 + 3 * COLUMNS as u64));
    }
    let mut program = Sequence::new();
    graph.execute(&mut program, &rows)?;

    let input = graph.host_write::<f32>(&vector, "vector")?;
    let output = graph.host_read::<f32>(&product, "product")?;
    let mut engine = Engine::new(&device, &graph, &[program])?;
    engine.set_profiling(true);
    engine.write(&input, &[0.5; COLUMNS])?;
    engine.run(0)?;
    let result = engine.read(&output)?;
    println!("{result:?}\n\n{}", engine.profile());
    assert!((0..ROWS).all(|row| result[row] == (row * COLUMNS / 2) as f32));
    Ok(())
}

#[test]
fn it_runs_on_every_kind_of_device() -> Result<()> {
    ["Cpu", "IpuModel2"].into_iter().try_for_each(run)
}
