//! Reaches the API server: the kubeconfig, the token, requests and watches. It knows no kind of object.

#[cfg(target_os = "linux")]
pub mod api;
#[cfg(target_os = "linux")]
pub mod client;
pub mod kubeconfig;
mod token;
#[cfg(target_os = "linux")]
pub mod watch;

pub use self::kubeconfig::read;
pub use self::token::client;
