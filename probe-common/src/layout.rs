//! Facts about the running kernel's types, which programs receive as read-only data.
//!
//! rustc emits no CO-RE relocations. Instead the daemon answers each query from the kernel's
//! BTF before it loads an object, and the verifier treats the answers as constants.

/// The answer to an optional query that this kernel cannot answer.
pub const ABSENT: u32 = u32::MAX;

/// A struct of `u32` answers, made by [`kernel_layout!`](crate::kernel_layout).
pub trait Layout: bytemuck::Pod {
    /// One query for each field, in order.
    const QUERIES: &'static [&'static str];
}

/// Declares a [`Layout`]. A query is one of:
///
/// | Query | Answer |
/// |---|---|
/// | `net.ns.inum` | the byte offset of a member, through nested and anonymous members |
/// | `skb_drop_reason::SKB_CONSUMED` | the value of an enumerator |
/// | `sizeof pt_regs` | the size of a struct |
/// | `a.b \| a.c` | the first alternative that this kernel has |
/// | `a.b?` | [`ABSENT`] where the kernel lacks it; without `?` that is an error |
#[macro_export]
macro_rules! kernel_layout {
    ($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $query:literal),* $(,)?
    }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u32),*
        }

        impl $name {
            /// What the object holds until the daemon fills in the answers.
            pub const UNSET: Self = Self { $($field: 0),* };
        }

        impl $crate::layout::Layout for $name {
            const QUERIES: &'static [&'static str] = &[$($query),*];
        }
    };
}
