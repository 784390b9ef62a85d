//! The MeshPath API, `meshpath.io/v1alpha1`, as types with no I/O.
//!
//! Users write a [`MeshPathPolicy`], which is made of optional [`Section`]s. The operator [`resolve`]s all policies into
//! one [`MeshPathNode`] for each node, and that node's agent writes its status.
//!
//! ```text
//! MeshPathPolicy.spec ─▶ MeshPathNode.spec ─▶ agent ─▶ MeshPathNode.status ─▶ MeshPathPolicy.status
//! ```
//!
//! A value's type carries both its check and its schema, so a file and the API server refuse the same input.

#![expect(clippy::duplicated_attributes, reason = "clippy takes two printer columns of one type for a repeat")]

pub mod buffers;
pub mod cilium;
pub mod condition;
pub mod guard;
pub mod neighbours;
pub mod node;
pub mod paths;
pub mod policy;
pub mod resolve;
pub mod rollout;
pub mod section;
pub mod selector;
pub mod split_horizon;
pub mod throughput;
pub mod tunnel;
pub mod value;
pub mod wireguard;

pub use condition::{Condition, ConditionType, Reason, Status};
pub use node::{Assignment, MeshPathNode, NodeSpec, NodeStatus};
pub use policy::{MeshPathPolicy, Mode, PolicySpec, PolicyStatus};
pub use section::Section;
