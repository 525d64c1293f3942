//! Evidence that most of a large cluster's paths never have.

use std::ops::{Deref, DerefMut};

/// Reads as the default value, and allocates nothing, until the first write.
#[derive(Clone, Debug, Default)]
pub struct Sparse<T>(Option<Box<T>>);

pub trait Blank: Default + 'static {
    /// A shared instance of the default value.
    fn blank() -> &'static Self;
}

macro_rules! blank {
    ($($part:ty),*) => {$(
        impl Blank for $part {
            fn blank() -> &'static Self {
                static BLANK: std::sync::LazyLock<$part> = std::sync::LazyLock::new(<$part>::default);
                &BLANK
            }
        }
    )*};
}

blank!(
    super::ProbeHistory,
    super::host::Host,
    super::range::PodRange,
    super::tcp::Tcp
);

impl<T> Sparse<T> {
    /// Applies `change` without allocating. Only for changes that do nothing to the default value.
    pub fn if_written(&mut self, change: impl FnOnce(&mut T)) {
        self.0.as_deref_mut().map(change);
    }
}

impl<T: Blank> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::blank())
    }
}

impl<T: Blank> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}
