//! The planner, driven through the state's own commands.

mod explain;
mod limits;
mod live;
mod naive;
mod placement;
mod plan;
mod random;
