//! A node's WireGuard device, with keys that follow from the node's number.

use std::array;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;

use crate::{Fault, Node, Vtep};

const PRIVATE_KEY_FILE: &str = "/run/lab/private.key";
const PRESHARED_KEY_FILE: &str = "/run/lab/preshared.key";
/// No node has these numbers.
const PRESHARED: u16 = 0;
const REPLACEMENT: u16 = u16::MAX;

/// Already in the form in which Curve25519 stores a key, so the kernel returns these very bytes.
fn key(number: u16) -> [u8; 32] {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64 ^ u64::from(number);
    let mut key = array::from_fn(|_| {
        state = state.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1);
        state.to_be_bytes()[0]
    });
    key[0] &= 0xf8;
    key[31] = key[31] & 0x7f | 0x40;
    key
}

impl Node {
    /// The private key of this node, and the preshared key of the cluster.
    pub fn wireguard_secrets(&self) -> [[u8; 32]; 2] {
        [key(self.number()), key(PRESHARED)]
    }

    /// This node takes a new key, of which its peers learn nothing.
    pub fn replace_wireguard_key(&self) -> Fault {
        let file = "/run/lab/replacement.key";
        self.write_key(file, REPLACEMENT);
        let set = |file| format!("wg set {} private-key {file}", self.device());
        self.fault(set(file), set(PRIVATE_KEY_FILE))
    }

    /// Changes this node's entry for `peer`, with the words that `wg set` takes for a peer.
    pub fn set_wireguard_peer(&self, peer: &Node, settings: &str) {
        self.set_peers(&[peer.vtep()], |_| settings.into());
    }

    /// Adds a WireGuard device that has nothing to do with pods: a VPN whose server is `server`.
    pub fn add_wireguard_vpn(&self, server: SocketAddr) {
        let file = "/run/lab/vpn.key";
        self.write_key(file, REPLACEMENT);
        self.sh(format!(
            "ip link add office up type wireguard; ip address add 192.168.140.9/32 dev office
             wg set office private-key {file} peer {} endpoint {server} \
                 allowed-ips 192.168.140.0/24,192.168.141.0/24 persistent-keepalive 2
             ip route add 192.168.140.0/24 dev office; ip route add 192.168.141.0/24 dev office",
            self.public_key(REPLACEMENT - 1)
        ));
    }

    /// `mark` is for the packets that the device sends, or 0.
    pub(super) fn create_wireguard(&self, address: IpAddr, mark: u32) {
        let overlay = self.overlay();
        let (device, port, mtu) = (overlay.device, overlay.port, overlay.mtu());
        self.write_key(PRIVATE_KEY_FILE, self.number());
        self.write_key(PRESHARED_KEY_FILE, PRESHARED);
        self.sh(format!(
            "ip link add {device} mtu {mtu} type wireguard
             wg set {device} listen-port {port} fwmark {mark} private-key {PRIVATE_KEY_FILE}
             ip address add {address} dev {device}; ip link set {device} up"
        ));
    }

    pub(super) fn add_wireguard_peers(&self, peers: &[Vtep]) {
        self.set_peers(peers, |peer| {
            let endpoint = SocketAddr::new(peer.underlay, self.overlay().port);
            let ranges = Vec::from_iter(peer.blocks.iter().map(ToString::to_string)).join(",");
            format!("endpoint {endpoint} preshared-key {PRESHARED_KEY_FILE} allowed-ips {ranges}")
        });
    }

    pub(super) fn remove_wireguard_peer(&self, peer: &Vtep) {
        self.set_peers(std::slice::from_ref(peer), |_| "remove".into());
    }

    fn set_peers(&self, peers: &[Vtep], settings: impl Fn(&Vtep) -> String) {
        let mut command = format!("wg set {}", self.device());
        for peer in peers {
            command += &format!(" peer {} {}", self.public_key(peer.number), settings(peer));
        }
        self.sh(command);
    }

    fn write_key(&self, file: &str, number: u16) {
        self.feed(&format!("base64 >{file}"), &key(number));
    }

    fn public_key(&self, number: u16) -> String {
        static KNOWN: Mutex<BTreeMap<u16, String>> = Mutex::new(BTreeMap::new());
        let derive = || self.feed("base64 | wg pubkey", &key(number)).trim().into();
        let mut known = KNOWN.lock().expect("`wg` derives a key");
        known.entry(number).or_insert_with(derive).clone()
    }
}
