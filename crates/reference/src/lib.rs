//! Slow, obvious definitions that tremula is tested against.
