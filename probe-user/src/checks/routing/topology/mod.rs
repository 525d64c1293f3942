//! The other nodes and the paths to them, derived from the kernel's tables and the plugins' own
//! lists.
//!
//! This folder does no I/O and gives no verdict. Of `routing`, it imports only `delivery`.

mod cilium;
mod departed;
mod detours;
mod forwarding;
mod listings;
mod local_switch;
mod overlay;
mod own_network;
mod path;
mod plugin;
mod pods;
mod probing;
pub mod roster;
mod routed_pods;
mod silence;
mod transport;
mod unexpected;

pub use self::departed::{Departure, Wipe};
pub use self::detours::Detour;
pub use self::forwarding::{Forwarding, Place, SynDrops};
pub use self::listings::{Listings, MapName, MappedNode, PluginMap, WireGuardDevice};
pub use self::local_switch::{LocalSwitch, PortFault, SwitchFault};
pub use self::overlay::{Overlay, PEER_LIMIT, Sysctls};
pub use self::own_network::{NetworkSources, OwnNetwork, RangeKind};
pub use self::path::{Entries, Path, PeerName, Reach, Routing};
pub use self::plugin::{Agent, CALICO_AGENTS, FlannelLease};
pub use self::pods::{LinkSysctls, LocalPod, LocalPods, PodFault};
pub use self::routed_pods::{RoutedPod, RoutedPodFault, RoutedPods};
pub use self::transport::{Candidate, Found, Outer, Sources, Survey, Transport};
pub use self::unexpected::{Arrival, Mismatch, UnexpectedTraffic};
