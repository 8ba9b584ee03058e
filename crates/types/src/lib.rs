//! Element types, scalar conversions and formulas for tremula.
