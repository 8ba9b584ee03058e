//! The tiled-chip model of tremula.
