//! What the planner chooses, on a fixed machine.

use tremula_kernel::{Level, Machine};
use tremula_matmul::{Matmul, plan};

use crate::check::dense;

const MACHINE: Machine = Machine::typical(Level::Avx2, 2);

#[test]
fn each_kind_of_shape_gets_its_method() {
    for (batch, size, method) in [
        (1, [700, 900, 800], "packed"),
        (1, [1, 3000, 1000], "stream"),
        (1, [3000, 1000, 1], "dot"),
        (1, [5000, 300, 3], "dot"),
        (1, [20, 1500, 3000], "stream"),
        (900, [5, 5, 5], "direct"),
    ] {
        let description = plan(&dense(&[batch], size), &MACHINE).description;
        assert!(description.starts_with(method), "{description}");
    }
}

#[test]
fn scratch_stays_small_for_any_size() {
    let sizes = [1, 7, 100, 5000, 1 << 20];
    for size in (0..125).map(|at| [at / 25, at / 5 % 5, at % 5].map(|it| sizes[it])) {
        let routine = plan(&dense(&[], size), &MACHINE);
        let bytes = routine.scratch_bytes() + routine.workspace_bytes;
        assert!(bytes <= 4 << 20, "{bytes} bytes for {routine:?}");
    }
}

#[test]
fn lengths_share_their_packed_weights() {
    let [short, long] = [20, 300].map(|rows| {
        let matmul = Matmul {
            constant: [false, true],
            ..dense(&[], [rows, 384, 1536])
        };
        plan(&matmul, &MACHINE)
    });
    assert_eq!(short.packed_bytes, 384 * 1536 * 4);
    assert_eq!(short.packing, long.packing);
}

#[test]
fn a_batch_that_shares_b_is_one_product() {
    let mut matmul = dense(&[4, 5], [30, 64, 200]);
    matmul.b.strides[..2].fill(0);
    assert!(
        plan(&matmul, &MACHINE)
            .description
            .contains("1 x (600x64 . 64x200)")
    );
}
