//! What holds for any order of events.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::cluster::*;
use crate::checks::routing::delivery::{Method, Outcome, Reason};
use crate::contract::report::{Cause, State};

const NODES: Node = 6;
const PATH_CAUSES: [Cause; 4] = [
    Cause::PeerUnreachable,
    Cause::TunnelBlocked,
    Cause::TunnelTcpBlocked,
    Cause::MtuBlackhole,
];

/// What happens in a healthy cluster, to one node.
#[derive(Clone, Debug)]
enum Step {
    /// The node joins if it is out, and leaves if it is in: one table at a time, with these pauses.
    Move(Vec<Table>, [u64; 3]),
    Traffic {
        dialled: bool,
        denied: bool,
    },
    /// The node reboots or its cable is swapped, for much less than the hold.
    Blip(u64),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (
            Just(TABLES.to_vec()).prop_shuffle(),
            [0..4_u64, 0..4_u64, 0..4_u64]
        )
            .prop_map(|(order, pauses)| Step::Move(order, pauses)),
        any::<(bool, bool)>().prop_map(|(dialled, denied)| Step::Traffic { dialled, denied }),
        (1..HOLD - 5).prop_map(Step::Blip),
        (1..2 * HOLD).prop_map(Step::Wait),
    ]
}

/// The probes that a healthy peer's firewall or sysctls may leave unanswered.
fn quirks() -> impl Strategy<Value = Vec<Method>> {
    let tunnel = select(vec![
        vec![],
        vec![Method::Echo],
        vec![Method::Neighbor],
        IP_PROBES.into(),
    ]);
    (
        tunnel,
        subsequence(vec![Method::HostEcho, Method::HostTcp], 0..=1),
    )
        .prop_map(|(tunnel, host)| [tunnel, host].concat())
}

fn strike(path: &mut Wire, cause: Cause) {
    match cause {
        Cause::PeerUnreachable => path.unplug(),
        Cause::TunnelBlocked => path.block_tunnel(),
        Cause::TunnelTcpBlocked => path.block_tcp(),
        _ => path.largest = Some(1300),
    }
}

proptest! {
    #![proptest_config(crate::base::seeded(300))]

    #[test]
    fn healthy_cluster_gives_no_finding(quirks in vec(quirks(), usize::from(NODES)), steps in vec((1..=NODES, step()), 1..30)) {
        let mut cluster = Cluster::of(NODES);
        let mut members: Vec<Node> = (1..=NODES).collect();
        for (node, ignored) in (1..).zip(quirks) {
            cluster.path(node).ignored = ignored;
        }
        let pass = |cluster: &mut Cluster, seconds, senders: &[Node]| {
            cluster.stays_quiet_while(seconds, |cluster| {
                for &node in senders {
                    cluster.hears(arrival(node));
                    if cluster.path(node).refuses_dials {
                        cluster.drops_inner(Reason::NETFILTER, node, false, None);
                    }
                }
            });
        };
        let mut disturbances = 0;
        for (node, step) in steps {
            // A third outage in quick succession would be a flapping link.
            disturbances += u32::from(matches!(step, Step::Move(..) | Step::Blip(_)));
            if disturbances == 3 {
                pass(&mut cluster, 4 * HOLD, &members);
                disturbances = 1;
            }
            match step {
                Step::Move(order, pauses) => {
                    let leaves = members.contains(&node);
                    members.retain(|member| *member != node);
                    members.push(node);
                    for (table, pause) in order.into_iter().zip(pauses) {
                        if leaves { cluster.forget(node, &[table]) } else { cluster.program(node, &[table]) }
                        pass(&mut cluster, pause, &members);
                    }
                    members.retain(|member| !leaves || *member != node);
                    // A node that left and came back at once would be cut off for longer than the hold.
                    pass(&mut cluster, 10, &members);
                }
                Step::Traffic { dialled, denied } => {
                    (cluster.path(node).dialled, cluster.path(node).refuses_dials) = (dialled, denied);
                }
                Step::Blip(seconds) => {
                    let before = cluster.path(node).clone();
                    cluster.path(node).unplug();
                    pass(&mut cluster, seconds, &members);
                    *cluster.path(node) = before;
                    pass(&mut cluster, 4, &members);
                }
                Step::Wait(seconds) => pass(&mut cluster, seconds, &members),
            }
        }
        pass(&mut cluster, 2 * HOLD, &members);
        // Only an answer to some pod tells a policy that denies every connect from an outage.
        cluster.tick(|it| members.iter().take(1).for_each(|node| it.dials(pod(*node), Outcome::Accepted)));
        prop_assert_eq!(cluster.state, if members.is_empty() { State::Unknown } else { State::Ok });
    }

    #[test]
    fn path_faults_are_named_whenever_they_strike_and_whatever_the_peer_ignores(
        faults in vec((select(PATH_CAUSES.to_vec()), 0..20_u64, any::<bool>()), 1..4),
        ignored in quirks(),
        (dialled, denied) in any::<(bool, bool)>(),
    ) {
        let mut cluster = Cluster::of(3);
        let healthy = Wire { ignored, dialled, refuses_dials: denied, ..Wire::default() };
        (1..=3).for_each(|node| *cluster.path(node) = healthy.clone());
        // Where no IP probe is ever answered, blocked TCP looks like a firewall and a policy.
        let hides_fault = |cause| cause == Cause::TunnelTcpBlocked && (denied || healthy.ignored.contains(&Method::Echo));

        for (cause, healthy_for, strikes_all) in faults.into_iter().filter(|(cause, ..)| !hides_fault(*cause)) {
            // So does TCP that has never crossed.
            cluster.stays_quiet(healthy_for.max((cause == Cause::TunnelTcpBlocked).into()));
            let victims = 1..=if strikes_all { 3 } else { 1 };
            for node in victims.clone() {
                strike(cluster.path(node), cause);
            }
            cluster.finds(cause, if strikes_all { "overlay0".into() } else { host(1).to_string() });
            prop_assert_eq!(cluster.state, if strikes_all { State::Failed } else { State::Degraded });
            victims.for_each(|node| *cluster.path(node) = healthy.clone());
            cluster.recovers();
            prop_assert_eq!(cluster.state, if dialled && denied { State::Unknown } else { State::Ok });
        }
    }

    #[test]
    fn fault_on_the_heels_of_a_repair_is_found_as_soon_as_any(
        (first, second) in (select(PATH_CAUSES.to_vec()), select(PATH_CAUSES.to_vec())),
        (lasts, pause) in (1..3 * HOLD, 1..6_u64),
        ignored in quirks(),
        (dialled, strikes_all) in any::<(bool, bool)>(),
    ) {
        prop_assume!(second != Cause::TunnelTcpBlocked || !ignored.contains(&Method::Echo));
        let mut cluster = Cluster::of(3);
        let healthy = Wire { ignored, dialled, ..Wire::default() };
        (1..=3).for_each(|node| *cluster.path(node) = healthy.clone());
        cluster.stays_quiet(5);

        let victims = 1..=if strikes_all { 3 } else { 1 };
        victims.clone().for_each(|node| strike(cluster.path(node), first));
        (0..lasts).for_each(|_| cluster.tick(|_| {}));
        victims.for_each(|node| *cluster.path(node) = healthy.clone());
        // The first report after a repair is still made of the evidence from before it.
        cluster.tick(|_| {});
        for _ in 0..HOLD + 5 {
            if !cluster.findings.is_empty() {
                cluster.tick(|_| {});
            }
        }
        cluster.stays_quiet(pause);

        // The fault may be found sooner, if it continues an earlier fault whose end no probe has
        // seen.
        strike(cluster.path(1), second);
        (0..HOLD + 8).for_each(|_| cluster.tick(|_| {}));
        prop_assert_eq!(cluster.brief(), [(second, host(1).to_string())]);
    }
}
