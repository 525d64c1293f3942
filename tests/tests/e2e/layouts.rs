//! Running one test on several kinds of cluster.

/// Makes a test of the function `$test` for each `Layout` named, on a lab of three nodes.
macro_rules! on_layouts {
    ($test:ident: $($layout:ident),+) => {
        #[allow(non_snake_case)]
        mod $test {
            use netvitals_lab::{Lab, Layout};
            $(
                #[test]
                fn $layout() {
                    super::$test(&Lab::new(Layout::$layout, 3));
                }
            )+
        }
    };
}

pub(crate) use on_layouts;
