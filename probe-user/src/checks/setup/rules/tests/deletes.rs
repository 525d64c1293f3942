//! DELs that fail.

use super::*;

#[test]
fn one_pod_whose_del_fails_is_no_finding() {
    let mut node = Node::new();
    for _ in 0..60 {
        let call = node.call(Verb::Del, "net", "shop/web-0");
        node.refuse(call, 999, "cannot get ClusterInformation: Unauthorized");
        node.succeed(Verb::Del, "net", "shop/web-1");
        node.wait(1);
    }
    assert_eq!(node.history, [None]);
}
