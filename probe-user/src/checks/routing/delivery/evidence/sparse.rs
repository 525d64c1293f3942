//! Evidence that most of a large cluster's paths never have.

use std::ops::{Deref, DerefMut};

/// Reads as blank, and takes no memory, until it is written to.
#[derive(Clone, Debug, Default)]
pub struct Sparse<T>(Option<Box<T>>);

pub trait Blank: Default + 'static {
    /// The same as `default`.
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
    super::Trial,
    super::host::Host,
    super::range::PodRange,
    super::tcp::Tcp
);

impl<T> Sparse<T> {
    /// For a change that would leave a blank one as it is.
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
