//! Reaches the API server: the kubeconfig, the token and the client. It reads and writes no object itself.

#[cfg(target_os = "linux")]
pub mod client;
pub mod kubeconfig;
mod token;

pub use self::kubeconfig::read;
pub use self::token::client;
