//! The planner, driven through the state's own commands.

mod explain;
mod live;
mod naive;
mod placement;
mod plan;
mod random;
