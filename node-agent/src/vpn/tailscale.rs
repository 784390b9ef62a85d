//! What tailscaled says through its LocalAPI.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::Method;
use ipnet::IpNet;
use serde::{Deserialize, de::DeserializeOwned};

use super::local_api;

/// The path of its socket.
#[derive(Debug, Clone)]
pub struct Tailscale(pub PathBuf);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Status {
    pub backend_state: String,
    #[serde(rename = "Self")]
    pub own: Option<Peer>,
    /// By node key.
    peer: Option<BTreeMap<String, Peer>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Peer {
    pub host_name: String,
    #[serde(rename = "TailscaleIPs")]
    addresses: Option<Vec<IpAddr>>,
    /// The endpoints that it advertises. Given for this node only.
    pub addrs: Option<Vec<SocketAddr>>,
    cur_addr: String,
    /// Traffic was sent to it in the last two minutes.
    pub active: bool,
}

impl Status {
    /// Each peer, with the short form of its key by which the log names it.
    pub fn peers(&self) -> impl Iterator<Item = (String, &Peer)> {
        self.peer.iter().flatten().map(|(key, peer)| (short_key(key).unwrap_or_default(), peer))
    }
}

impl Peer {
    /// The direct path, while it is trusted.
    pub fn path(&self) -> Option<SocketAddr> {
        self.cur_addr.parse().ok()
    }

    /// Its first address on the tailnet.
    pub fn address(&self) -> Option<IpAddr> {
        self.addresses.as_ref()?.first().copied()
    }
}

fn short_key(key: &str) -> Option<String> {
    let start = u32::from_str_radix(key.strip_prefix("nodekey:")?.get(..8)?, 16).ok()?;
    Some(BASE64_STANDARD.encode(start.to_be_bytes())[..5].to_owned())
}

/// The range from which a tailnet gives its nodes their IPv4 addresses.
pub const CGNAT: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(100, 64, 0, 0)), 10);

/// Whether this is an address that a tailnet gives to its nodes.
pub fn is_tailnet(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(_) => CGNAT.contains(&address),
        IpAddr::V6(v6) => v6.segments().starts_with(&[0xfd7a, 0x115c, 0xa1e0]),
    }
}

/// Whether an error means that nothing listens on the socket.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

impl Tailscale {
    fn json<T: DeserializeOwned>(&self, method: Method, path: &str) -> io::Result<T> {
        // Decoded as it arrives, so that a large tailnet costs only the fields that are kept.
        Ok(serde_json::from_reader(BufReader::new(local_api::call(&self.0, method, path)?))?)
    }

    pub fn status(&self) -> io::Result<Status> {
        self.json(Method::GET, "status")
    }

    /// Makes the daemon open its sockets anew, which also makes it choose every path again.
    pub fn rebind(&self) -> io::Result<()> {
        local_api::call(&self.0, Method::POST, "debug?action=rebind").map(drop)
    }

    /// The round trip through the tunnel. Unlike a discovery ping, this one changes no path.
    pub fn round_trip(&self, peer: IpAddr) -> Option<Duration> {
        let reply: serde_json::Value = self.json(Method::POST, &format!("ping?ip={peer}&type=TSMP")).ok()?;
        Duration::try_from_secs_f64(reply["LatencySeconds"].as_f64()?).ok().filter(|time| !time.is_zero())
    }

    /// Follows the log until the daemon stops, and yields each direct path that it chooses with the peer's short key.
    pub fn choices(&self) -> io::Result<impl Iterator<Item = (String, SocketAddr)>> {
        let mut reply = local_api::call(&self.0, Method::GET, "logtap")?;
        reply.patience = Duration::MAX;
        Ok(BufReader::new(reply).split(b'\n').map_while(Result::ok).filter_map(|record| choice(&record)))
    }
}

fn choice(record: &[u8]) -> Option<(String, SocketAddr)> {
    #[derive(Deserialize)]
    struct Record {
        text: String,
    }
    let Record { text } = serde_json::from_slice(record).ok()?;
    let (key, rest) = text.strip_prefix("magicsock: disco: node [")?.split_once(']')?;
    // A peer relay's address ends in `:vni:N`, and so is not taken for a direct one.
    Some((key.to_owned(), rest.split_once(" now using ")?.1.split_whitespace().next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_read_in_the_form_of_every_version() {
        let read = |rest: &str| {
            let record = format!(r#"{{"text":"magicsock: disco: node [q83vE] d:0123 now using {rest}\n"}}"#);
            choice(record.as_bytes()).map(|(key, address)| format!("{key} {address}"))
        };
        assert_eq!(read("10.42.1.0:41641").unwrap(), "q83vE 10.42.1.0:41641");
        assert_eq!(read("[2001:db8::1]:41641 mtu=1360 tx=ab").unwrap(), "q83vE [2001:db8::1]:41641");
        assert_eq!(read("10.0.0.1:7777:vni:5 mtu=1360"), None);
        assert_eq!(choice(br#"{"metrics":"x"}"#), None);
        assert_eq!(short_key("nodekey:abcdef1234").unwrap(), "q83vE");
    }

    #[test]
    fn a_daemon_that_is_logged_out_gives_nulls() {
        let json = r#"{"BackendState":"NeedsLogin","Self":{"TailscaleIPs":null,"Addrs":null},"Peer":null}"#;
        assert_eq!(serde_json::from_str::<Status>(json).unwrap().peers().count(), 0);
    }

    #[test]
    fn the_tailnet_range_ends_where_it_should() {
        let found = ["100.63.255.255", "100.64.0.0", "100.127.255.255", "100.128.0.0", "fd7a:115c:a1e0::1"];
        assert_eq!(found.map(|address| is_tailnet(address.parse().unwrap())), [false, true, true, false, true]);
    }
}
