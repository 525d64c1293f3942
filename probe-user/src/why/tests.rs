//! Journeys that the lab cannot stage at will.

use std::net::SocketAddr;

use super::drops::{DroppingRule, Hook, narrow_down};
use super::ending::Ending;
use super::join::{self, Half};
use super::journey::{Attempt, Journey, Reply};
use super::scene::{Pod, Scene};
use super::sighting::{Direction, Drop, Event, Namespace, Packet, PacketKind, Sighting};
use super::verdict::{Netfilter, explain};
use crate::base::net::Ifindex;
use crate::base::tables::{Change, Link, LinkKind, Tables};
use crate::contract::why::{Explanation, Outcome, Protocol, Subject};

const NODE: Namespace = Namespace(1);
const POD: Namespace = Namespace(2);
const OTHER_NODE: Namespace = Namespace(3);
const UPLINK: u32 = 2;
const VETH: u32 = 3;
const MASTER: u32 = 4;

fn server() -> SocketAddr {
    ([10, 0, 2, 9], 80).into()
}

/// The pod's link is a port of a device of this kind.
fn scene(master: LinkKind) -> Scene {
    let mut tables = Tables::default();
    for (index, name, kind, master) in [
        (UPLINK, "eth0", LinkKind::Other, None),
        (VETH, "veth1", LinkKind::Other, Some(Ifindex(MASTER))),
        (MASTER, "pods", master, None),
    ] {
        let link = Link {
            name: name.into(),
            kind,
            up: true,
            mtu: 1500,
            mac: None,
            bridged: master.is_some(),
            master,
            far_end: None,
        };
        tables.apply(Change::Link(Ifindex(index), link));
    }
    Scene {
        node: "w1".into(),
        namespace: NODE,
        tables,
        client: Some(Pod {
            name: "shop/cart".parse().ok(),
            pid: 7,
            namespace: POD,
            addresses: vec![[10, 0, 1, 2].into()],
            link: Some(Ifindex(VETH)),
            tables: None,
        }),
        server: None,
    }
}

fn syn(event: Event, namespace: Namespace, device: u32) -> Sighting {
    Sighting {
        event,
        direction: Direction::Request,
        namespace,
        device: Some(Ifindex(device)),
        packet: Packet {
            protocol: Protocol::Tcp,
            source: ([10, 0, 1, 2], 40000).into(),
            destination: server(),
            length: 60,
            kind: PacketKind::Syn,
            sequence: u32::MAX,
            acknowledgement: 0,
        },
        tunnel: None,
    }
}

/// A transmission that enters the node, and goes on with `rest`.
fn sent(rest: &[Sighting]) -> Vec<Sighting> {
    [
        &[syn(Event::Sent, POD, 2), syn(Event::Received, NODE, VETH)],
        rest,
    ]
    .concat()
}

fn leaving() -> Sighting {
    syn(Event::Sent, NODE, UPLINK)
}

fn dropped_in(function: &str, namespace: Namespace) -> Sighting {
    let drop = Drop {
        function: Some(function.into()),
        entrance: Some(Ifindex(VETH)),
        exit: Some(Ifindex(UPLINK)),
        ..Drop::default()
    };
    syn(Event::Dropped(drop), namespace, VETH)
}

fn explained(scene: &Scene, reply: Reply, sightings: Vec<Sighting>) -> Explanation {
    let attempt = Attempt {
        reply: Some(reply),
        sightings,
        ..Attempt::new(Subject::Syn, server())
    };
    let journey = Journey::of(&attempt, scene);
    explain(&journey, &Ending::of(&journey), &Netfilter::default())
}

fn silent(sightings: Vec<Sighting>) -> Explanation {
    explained(&scene(LinkKind::Bridge), Reply::Silent, sightings)
}

#[test]
fn without_a_reason_the_kernels_function_tells_netfilter_from_the_unknown() {
    let summary = |function| silent(sent(&[dropped_in(function, NODE)])).summary;
    assert_eq!(
        summary("nf_hook_slow"),
        "dropped on w1 in FORWARD by netfilter"
    );
    assert_eq!(
        summary("ip_forward"),
        "dropped on w1 at veth1; the kernel names ip_forward"
    );
}

#[test]
fn neither_a_sockets_copy_nor_another_nodes_drop_is_blamed() {
    for drop in [
        dropped_in("packet_rcv", NODE),
        dropped_in("nf_hook_slow", OTHER_NODE),
    ] {
        let explanation = silent(sent(&[leaving(), drop]));
        assert_eq!(explanation.outcome, Outcome::Unanswered);
        assert!(explanation.departure.is_some(), "{explanation:#?}");
    }
}

#[test]
fn a_packet_that_stays_in_open_vswitch_is_not_said_to_have_left() {
    let explanation = explained(&scene(LinkKind::Switch), Reply::Silent, sent(&[]));
    let expected = "the packet goes into Open vSwitch at veth1 on w1, and does not come out";
    assert_eq!(
        (&*explanation.summary, explanation.departure),
        (expected, None)
    );
}

#[test]
fn a_syn_that_passes_at_the_second_try_is_accepted_with_a_note() {
    let mut answer = syn(Event::Received, NODE, UPLINK);
    (answer.direction, answer.packet.kind) = (Direction::Answer, PacketKind::SynAck);
    let sightings = [
        sent(&[dropped_in("nf_hook_slow", NODE)]),
        sent(&[leaving(), answer]),
    ];
    let explanation = explained(
        &scene(LinkKind::Bridge),
        Reply::Answered,
        sightings.concat(),
    );
    assert!(explanation.answered && explanation.notes[0].contains("sent 2 times"));
    assert!(
        explanation
            .steps
            .iter()
            .any(|it| it.text == "leaves by eth0")
    );
}

#[test]
fn a_rule_is_certain_only_once_its_counter_alone_has_moved() {
    let rule = |number, packets| DroppingRule {
        hook: Hook::Forward,
        table: "filter".into(),
        chain: "policy".into(),
        number: Some(number),
        comment: None,
        rejects: false,
        is_certain: false,
        packets,
        listing: String::new(),
    };
    let left = |now: &[_], earlier: &[_]| {
        let rules = narrow_down(now.into(), earlier).into_iter();
        Vec::from_iter(rules.map(|it| (it.number.unwrap(), it.is_certain)))
    };
    let earlier = [rule(1, Some(0)), rule(2, Some(5)), rule(3, Some(1))];
    let now = [rule(1, Some(0)), rule(2, Some(5)), rule(3, Some(2))];
    assert_eq!(left(&now, &[]), [(2, false), (3, false)]);
    assert_eq!(left(&now, &earlier), [(3, true)]);
    let with_uncounted = [&now[..], &[rule(4, None)]].concat();
    assert_eq!(left(&with_uncounted, &earlier), [(3, false), (4, false)]);
}

#[test]
fn two_halves_say_in_which_direction_the_network_loses_packets() {
    let near = silent(sent(&[leaving()]));
    let joined = |outcome| {
        let half = |node: &str, explanation| Half {
            node: node.into(),
            explanation,
        };
        let far = Explanation::new(outcome, "what w2 saw".into());
        join::halves(
            half("w1", near.clone()),
            half("w2", far),
            &near.departure.unwrap(),
        )
    };
    assert!(
        joined(Outcome::NotSeen)
            .summary
            .starts_with("lost between w1 and w2")
    );
    let of_answer = joined(Outcome::Accepted);
    assert!(
        of_answer
            .summary
            .starts_with("the answer is lost between w2 and w1")
            && !of_answer.answered
    );
    assert_eq!(joined(Outcome::Dropped).summary, "what w2 saw");
}

#[test]
fn a_service_works_only_if_each_endpoint_does() {
    let outcome = |outcomes: &[Outcome]| {
        let each = outcomes
            .iter()
            .map(|it| Explanation::new(*it, String::new()));
        join::endpoints(&"shop/db".parse().unwrap(), each.collect()).outcome
    };
    assert_eq!(outcome(&[Outcome::Accepted; 2]), Outcome::Accepted);
    assert_eq!(
        outcome(&[Outcome::Unknown, Outcome::Refused, Outcome::Accepted]),
        Outcome::Refused
    );
    assert_eq!(outcome(&[]), Outcome::Unanswered);
}
