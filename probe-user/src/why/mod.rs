//! Follows one connection through this node, and says where it ended.
//!
//! `collect` makes the connection and gathers the sightings of its packets. The rest is pure: `journey`
//! picks the sightings that matter, `ending` judges them, and `steps` and `verdict` put them into words.

#[cfg(target_os = "linux")]
pub mod collect;
pub mod destination;
mod drops;
mod ending;
#[cfg(any(test, feature = "kubernetes"))]
pub mod join;
mod journey;
pub mod resolver;
mod scene;
mod sighting;
mod steps;
#[cfg(test)]
mod tests;
mod verdict;
