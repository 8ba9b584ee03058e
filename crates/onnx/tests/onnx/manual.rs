const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx.md");
const HEADER: &str = "| Family | Operators |\n|---|---|\n";

#[test]
fn the_operator_table_is_the_importers() {
    let rows: String = tremula_onnx::operators()
        .map(|(family, names)| format!("| {family} | {} |\n", names.join(", ")))
        .collect();
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEADER).unwrap();
    let after: String = rest
        .split_inclusive('\n')
        .skip_while(|line| line.starts_with('|'))
        .collect();
    let current = [before, HEADER, &rows, &after].concat();
    match std::env::var_os("TREMULA_UPDATE_DOCS") {
        Some(_) => std::fs::write(PAGE, current).unwrap(),
        None => assert!(page == current, "run this test with TREMULA_UPDATE_DOCS=1"),
    }
}
