use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use netlink_bindings::traits::NetlinkRequest;
use proptest::prelude::*;

use super::*;

fn connected_pair() -> (TcpListener, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    (listener, client, server)
}

#[test]
fn only_the_asked_ports_are_listed_with_their_owner() {
    let (listener, mut client, mut server) = connected_pair();
    let _unrelated = connected_pair();
    let endpoint = listener.local_addr().unwrap();
    server.write_all(b"x").unwrap();
    client.read_exact(&mut [0]).unwrap();

    for ports in [[endpoint.port(), 1], [1, endpoint.port()]] {
        let (sockets, _) = survey(&ports).unwrap();
        assert_eq!(sockets.listeners, [endpoint].into());
        let [connection] = &sockets.connections[..] else {
            panic!("{sockets:?}");
        };
        assert_eq!((connection.endpoint, connection.is_local), (endpoint, true));
        let Progress::Open { last_data: Some(_) } = connection.progress else {
            panic!("{connection:?}");
        };
        assert_eq!(owner(connection.inode).unwrap().pid, std::process::id());
    }
}

#[test]
fn a_client_of_ours_that_comes_from_an_asked_port_is_not_listed() {
    let (_listener, client, _server) = connected_pair();
    let (sockets, _) = survey(&[client.local_addr().unwrap().port()]).unwrap();
    assert!(sockets.connections.is_empty(), "{sockets:?}");
}

#[cfg(target_env = "gnu")]
#[test]
fn tcp_info_has_the_layout_that_libc_gives() {
    assert_eq!(
        [
            offset_of!(TcpInfo, backoff),
            offset_of!(TcpInfo, last_data_recv),
            offset_of!(TcpInfo, bytes_received),
            offset_of!(TcpInfo, bytes_acked),
            offset_of!(TcpInfo, last_data_sent),
        ],
        [
            offset_of!(libc::tcp_info, tcpi_backoff),
            offset_of!(libc::tcp_info, tcpi_last_data_recv),
            offset_of!(libc::tcp_info, tcpi_bytes_received),
            offset_of!(libc::tcp_info, tcpi_bytes_acked),
            offset_of!(libc::tcp_info, tcpi_last_data_sent),
        ]
    );
}

proptest! {
    #![proptest_config(crate::base::seeded(256))]

    #[test]
    fn a_message_is_read_or_refused_whatever_it_holds(
        header in any::<[u8; Msg::len()]>(),
        info in prop::collection::vec(any::<u8>(), 0..300),
    ) {
        let attribute = [4 + info.len() as u16, INET_DIAG_INFO];
        let payload = [&header[..], bytemuck::bytes_of(&attribute), &info].concat();
        let is_whole = header[1] == TcpState::Listen as u8 || info.len() >= TCP_INFO_NEEDED;
        let (socket, attributes) = PortDump::decode_reply(&payload);
        prop_assert_eq!(Dump::default().add(&socket, attributes).is_ok(), is_whole);
    }
}
