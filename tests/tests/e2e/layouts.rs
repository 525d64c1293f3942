//! Running one test on several kinds of cluster.

/// Makes a test of the function `$test` for each `Layout` named, on a lab of three nodes.
///
/// CI runs the first ones. `cargo xtask release` runs those after `long:`, and in a VM those after
/// `guest:`, which need kernel modules that a test must not load into this machine.
macro_rules! on_layouts {
    ($test:ident: $($layout:ident),* $(; long: $($long:ident),+)? $(; guest: $($guest:ident),+)?) => {
        #[allow(non_snake_case)]
        mod $test {
            use netvitals_lab::{Lab, Layout};
            $(
                #[test]
                fn $layout() {
                    super::$test(&Lab::new(Layout::$layout, 3));
                }
            )*
            $($(
                #[test]
                #[ignore = "a long test"]
                fn $long() {
                    super::$test(&Lab::new(Layout::$long, 3));
                }
            )+)?
            $(mod guest {
                use super::{Lab, Layout};
                $(
                    #[test]
                    #[ignore = "runs in `cargo xtask vm`"]
                    fn $guest() {
                        super::super::$test(&Lab::new(Layout::$guest, 3));
                    }
                )+
            })?
        }
    };
}

pub(crate) use on_layouts;
