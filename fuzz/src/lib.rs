//! Fuzz targets. Each takes any bytes, and panics if the library does or if a property fails.

mod conv;
mod options;

/// Gives whether the library accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// The targets by name.
pub const TARGETS: [(&str, Target); 3] = [
    ("text", text),
    ("options", options::generated),
    ("conv", conv::generated),
];

/// The bytes as they are, to every parser.
fn text(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    options::check(&text) | conv::check(&text)
}

#[test]
fn seeded_inputs_reach_past_the_parsers() {
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(0), [0; 256]);
    for (name, target) in &TARGETS[1..] {
        let accepted = (0..2000).filter(|_| {
            rng.fill(&mut bytes);
            target(&bytes)
        });
        assert!((100..1900).contains(&accepted.count()), "{name}");
    }
}
