//! `wireguard`: split-tunnel kernel WireGuard links.

mod device;
mod evidence;
mod firewall;
mod forwarding;
mod keys;
mod plan;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use meshpath_crds::{
    Mode, NodeSpec, Section,
    value::few,
    wireguard::{NodeLinks, PublicKey, WireGuardReason},
};

pub use self::keys::Keys;
use self::{device::Step, plan::Plan};
use crate::{
    engine::{Change, Enforcer, Finding, Published},
    error::{Context, Error},
    host::Host,
    kernel::{
        links,
        network::Link,
        routes,
        wireguard::{self, Device, Key, Secret},
    },
};

/// Marks the links that we created. Unlike an alias, a group is set by the request that creates the link.
const GROUP: u32 = 0x6d70;
/// WireGuard itself renews a session of this age, when it has something to send.
const RENEW: Duration = Duration::from_mins(2);
const DISCARD_PORT: u16 = 9;

fn is_ours(link: &Link) -> bool {
    link.is_wireguard() && link.group == GROUP
}

/// The listen ports of the links that this node enforces.
pub fn ports(spec: &NodeSpec) -> BTreeSet<u16> {
    let settings = spec.settings::<NodeLinks>(Section::Wireguard);
    let links = settings.iter().flat_map(|settings| settings.links.iter());
    links.filter(|given| given.mode == Mode::Enforce).map(|given| given.link.port()).collect()
}

#[derive(Default)]
pub struct WireGuard {
    public_key: Option<PublicKey>,
    /// By interface.
    memories: BTreeMap<String, Memory>,
}

#[derive(Default)]
struct Memory {
    handshakes: evidence::Handshakes,
    /// The endpoints in the policy at the last pass.
    endpoints: BTreeMap<Key, Option<SocketAddr>>,
}

impl Enforcer for WireGuard {
    const SECTION: Section = Section::Wireguard;
    const WAKES_ON: &'static [Change] = &[Change::Network, Change::Nftables];
    // A peer that is deleted has no event.
    const PERIOD: Duration = Duration::from_secs(10);
    type Settings = NodeLinks;

    fn pass(&mut self, settings: &NodeLinks, mode: Mode, spec: &NodeSpec, host: &Host) -> Result<Finding, Error> {
        let plans = Plan::all(settings, mode, &spec.cluster);
        plan::check(&plans, &*host.network()?, &spec.cluster)?;
        let keys = plans.iter().map(|plan| preshared_key(plan, host)).collect::<Result<Vec<_>, _>>()?;
        self.memories.retain(|name, _| plans.iter().any(|plan| plan.name() == name));
        if mode == Mode::Enforce {
            let enforced: Vec<_> = plans.iter().filter(|plan| plan.mode == Mode::Enforce).collect();
            if !keep_only(&enforced, host)? {
                let message = "This kernel has no WireGuard. Use Linux 5.6 or later, with the module.";
                return Ok(Finding::new(WireGuardReason::KernelUnsupported, message));
            }
            forwarding::converge(&enforced, host)?;
        }
        let mut findings = plans
            .iter()
            .zip(keys)
            .map(|(plan, key)| self.link(plan, key, host))
            .collect::<Result<Vec<_>, _>>()?
            .into_iter();
        let first =
            findings.next().unwrap_or_else(|| Finding::new(WireGuardReason::NoActivePeer, "This node is on no link."));
        let mut finding = Finding::joined(first, findings);
        finding.figures =
            self.public_key.as_ref().map(|key| format!("This node's public key is {key}")).unwrap_or_default();
        Ok(finding)
    }

    fn revert(&mut self, host: &Host) -> Result<(), Error> {
        *self = Self::default();
        keep_only(&[], host).and(forwarding::converge(&[], host)).and(host.keys.delete_private())
    }

    fn publish(&self) -> Published {
        Published { public_key: self.public_key.clone(), ..Published::default() }
    }
}

fn preshared_key(plan: &Plan, host: &Host) -> Result<Secret, Error> {
    let Some(entry) = &plan.link.preshared_key else { return Ok(Secret::default()) };
    host.keys.preshared(entry).map_err(|error| {
        let message = format!("Link {} was refused: its preshared key {entry} cannot be read: {error}.", plan.name());
        Error::refused(WireGuardReason::PresharedKeyMissing, message)
    })
}

/// Creates these links, and deletes our others. Returns whether the kernel has WireGuard.
fn keep_only(plans: &[&Plan], host: &Host) -> Result<bool, Error> {
    let network = host.network()?;
    for (&index, link) in
        network.links.iter().filter(|(_, l)| is_ours(l) && plans.iter().all(|plan| plan.name() != l.name))
    {
        links::delete(index).to(format!("delete {}", link.name))?;
        host.forget_network();
    }
    for name in plans.iter().map(|plan| plan.name()).filter(|name| network.link(name).is_none()) {
        match links::create(name, c"wireguard", GROUP) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(false),
            other => other.to(format!("create {name}"))?,
        }
        host.forget_network();
    }
    Ok(true)
}

impl WireGuard {
    fn link(&mut self, plan: &Plan, preshared_key: Secret, host: &Host) -> Result<Finding, Error> {
        let name = plan.name();
        let not_configured = || {
            let message = format!("{name} is absent or differs. In Enforce mode it carries {}.", few(plan.routes()));
            Ok(Finding::new(WireGuardReason::NotConfigured, message))
        };
        let Some((index, _)) = host.network()?.link(name) else { return not_configured() };
        let memory = self.memories.entry(name.to_owned()).or_default();
        if plan.mode == Mode::Enforce {
            memory.converge(plan, index, preshared_key, host)?;
        }

        let device = wireguard::read(index).to(format!("read {name}"))?;
        self.public_key =
            BASE64_STANDARD.encode(device.public_key).parse().ok().filter(|_| device.public_key != Key::default());
        let differs = !device::link_steps(plan, index, &*host.network()?).is_empty()
            || !device::peer_steps(plan, &device, preshared_key, |_| false).is_empty();
        if differs && plan.mode == Mode::Audit {
            return not_configured();
        }
        let through_tunnel = |address| routes::lookup(address, 0).is_some_and(|hop| hop.link == index);
        let finding = memory.handshakes.judge(plan, &device, through_tunnel, Instant::now());
        Ok(Finding::joined(finding, forwarding::blocker(plan, host)?))
    }
}

impl Memory {
    fn converge(&mut self, plan: &Plan, index: u32, preshared_key: Secret, host: &Host) -> Result<(), Error> {
        let action = || format!("configure {} on port {}", plan.name(), plan.link.port());
        let (device, private_key) = (wireguard::read(index).to(action())?, host.keys.private()?);
        let endpoints: BTreeMap<_, _> = plan.peers.iter().filter_map(|peer| Some((peer.key?, peer.endpoint))).collect();
        let moved = |key: &Key| self.endpoints.get(key).is_some_and(|before| Some(before) != endpoints.get(key));
        let mut steps = device::peer_steps(plan, &device, preshared_key, moved);
        if (device.private_key, device.port) != (private_key, plan.link.port()) {
            steps.insert(0, Step::Device(private_key, plan.link.port()));
        }
        for step in &steps {
            device::take(step, index).to(action())?;
            if let Step::Peer(key, _) = step {
                self.handshakes.changed.insert(*key, Instant::now());
            }
        }
        self.endpoints = endpoints;
        // First the address and the link's state, and then the routes that depend on them.
        for _ in 0..2 {
            for step in device::link_steps(plan, index, &*host.network()?) {
                let taken = device::take(&step, index);
                host.forget_network();
                match taken {
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                        let message =
                            format!("Link {} was refused: UDP port {} is in use.", plan.name(), plan.link.port());
                        return Err(Error::refused(WireGuardReason::InterfaceTaken, message));
                    }
                    other => other.to(action())?,
                }
            }
        }
        prompt_handshakes(plan, &device);
        Ok(())
    }
}

/// An idle tunnel makes no handshake, and so would give no evidence.
fn prompt_handshakes(plan: &Plan, device: &Device) {
    for peer in plan.peers.iter().filter(|peer| peer.should_be_active) {
        let live = peer.key.and_then(|key| device.peers.get(&key));
        if live.and_then(|live| live.handshake_age).is_none_or(|age| age > RENEW) {
            let socket = UdpSocket::bind((plan.own.address.0.addr(), 0));
            // It fails where the peer's endpoint is not known yet, and then the peer has to call us.
            let _ = socket.and_then(|socket| socket.send_to(&[], (peer.address(), DISCARD_PORT)));
        }
    }
}
