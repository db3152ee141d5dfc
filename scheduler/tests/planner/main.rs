//! The planner, driven through the state's own commands.

mod live;
mod naive;
mod placement;
mod plan;
mod random;
