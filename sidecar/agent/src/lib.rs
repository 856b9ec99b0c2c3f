//! Agent routing, the tool loop, plans, memory and answer checks.
