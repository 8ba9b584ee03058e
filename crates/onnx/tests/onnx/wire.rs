//! Writes one-node models.

use prost::encoding::{bytes, int64};
use tremula_onnx::Model;

fn nested(tag: u32, content: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut field = Vec::new();
    bytes::encode(tag, &content.into(), &mut field);
    field
}

fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut field = Vec::new();
    int64::encode(tag, &value, &mut field);
    field
}

/// `y = operator(inputs)`. Each input has a name, a type's code and one dimension named `n`.
pub fn one_node(operator: &str, inputs: &[(&str, i64)]) -> Model {
    let (mut node, mut graph) = (
        [nested(2, "y"), nested(4, operator)].concat(),
        nested(12, nested(1, "y")),
    );
    for &(name, code) in inputs {
        let tensor_type = [number(1, code), nested(2, nested(1, nested(2, "n")))].concat();
        node.extend(nested(1, name));
        graph.extend(nested(
            11,
            [nested(1, name), nested(2, nested(1, tensor_type))].concat(),
        ));
    }
    graph.extend(nested(1, node));
    Model::from_bytes(&[nested(7, graph), nested(8, number(2, 21))].concat()).unwrap()
}
