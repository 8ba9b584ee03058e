//! Tile mappings, clones and virtual graphs.

use fastrand::Rng;
use tremula_graph::{ElementType, Graph, Target, Tensor};

use crate::views::elements;

fn graph(tiles: usize) -> Graph {
    Graph::new(Target::new(1, tiles).unwrap())
}

fn tile_of_each(graph: &Graph, tensor: &Tensor) -> Vec<Option<usize>> {
    let mut tiles = vec![None; tensor.num_elements()];
    for (tile, intervals) in graph.tile_mapping(tensor).unwrap().into_iter().enumerate() {
        intervals
            .into_iter()
            .for_each(|interval| tiles[interval].fill(Some(tile)));
    }
    tiles
}

#[test]
fn the_last_mapping_of_an_element_shows_in_every_view_and_clone() {
    for seed in 0..200 {
        let (graph, mut rng) = (graph(4), Rng::with_seed(seed));
        let x = graph.variable(ElementType::Float, &[6, 7], "x").unwrap();
        let mut expected = [None; 42];
        for _ in 0..5 {
            let (dim, tile) = (rng.usize(..2), rng.usize(..4));
            let view = x
                .reverse(rng.usize(..2))
                .unwrap()
                .slice(rng.usize(..3)..rng.usize(3..7), dim)
                .unwrap();
            let view = view
                .sub_sample(rng.usize(1..3), rng.usize(..2))
                .unwrap()
                .dim_roll(dim, 0)
                .unwrap();
            graph.set_tile(&view, tile).unwrap();
            elements(&view)
                .into_iter()
                .for_each(|(_, element)| expected[element] = Some(tile));
        }
        for view in [x.clone(), x.transpose().unwrap().broadcast(2, 1).unwrap()] {
            let tiles: Vec<_> = elements(&view)
                .into_iter()
                .map(|(_, element)| expected[element])
                .collect();
            assert_eq!(tile_of_each(&graph, &view), tiles);
            assert_eq!(
                tile_of_each(&graph, &graph.clone_tensor(&view, "clone").unwrap()),
                tiles
            );
        }
    }
}

#[test]
fn a_linear_mapping_keeps_whole_grains_and_a_least_share() {
    let graph = graph(4);
    let x = graph.variable(ElementType::Float, &[101], "x").unwrap();
    graph.map_linearly(&x).unwrap();
    let bounds: Vec<_> = graph
        .tile_mapping(&x)
        .unwrap()
        .concat()
        .iter()
        .map(|run| run.end)
        .collect();
    assert_eq!(bounds, [34, 68, 101]);
    graph.map_linearly_with(&x, 0, 10).unwrap();
    assert_eq!(
        graph.tile_mapping(&x).unwrap().concat(),
        [0..20, 20..50, 50..80, 80..101]
    );
}

#[test]
fn a_virtual_graph_numbers_its_tiles_from_zero() {
    let graph = graph(8);
    let window = graph
        .virtual_graph(2..8)
        .unwrap()
        .virtual_graph(3..5)
        .unwrap();
    let x = window.variable(ElementType::I32, &[], "x").unwrap();
    window.set_tile(&x, 1).unwrap();
    assert_eq!(tile_of_each(&graph, &x), [Some(6)]);
    assert!(
        window
            .set_tile(&x, 2)
            .unwrap_err()
            .to_string()
            .contains("last tile is 1")
    );
}
