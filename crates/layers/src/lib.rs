//! Neural network layers on tremula's primitives.
