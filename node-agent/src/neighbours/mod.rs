//! `CNICompatible`: faults between the CNI and the VPN. They are reported with their remedy, and never changed.

mod faults;

use std::{collections::BTreeSet, time::Duration};

use meshpath_crds::{ConditionType, Section, neighbours::CniReason, tunnel::Tunnel, value::Interface};

use self::faults::Scene;
use crate::{
    cni,
    engine::{Change, Finding, Observer, Orders},
    error::{Context, Error},
    guard,
    host::Host,
    kernel::{bpf, links, routes},
};

#[derive(Default)]
pub struct Neighbours;

impl Observer for Neighbours {
    const CONDITION: ConditionType = ConditionType::CNICompatible;
    const WAKES_ON: &'static [Change] = &[Change::Network, Change::Nftables];
    // Nothing announces a BPF program.
    const PERIOD: Duration = Duration::from_secs(30);

    fn look(&mut self, orders: &Orders, host: &Host) -> Result<Finding, Error> {
        let (network, spec) = (host.network()?, &orders.spec);
        let name =
            spec.settings::<Tunnel>(Section::Tunnel).map_or_else(Interface::tailscale, |tunnel| tunnel.interface);
        let tunnel = network.link(&name);

        // Where each overlay sends its packets: to the remotes of a VXLAN link, or to the gateways of an IPIP one.
        let ipip = network.routes.iter().filter(|route| network.name(route.link) == "tunl0");
        let mut remotes: Vec<_> = ipip.filter_map(|route| route.link.zip(route.gateway)).collect();
        for (&index, _) in network.links.iter().filter(|(_, link)| link.kind == "vxlan" && cni::is_overlay(&link.name))
        {
            let addresses = links::vxlan_remotes(index).to("read the overlay's remotes")?;
            remotes.extend(addresses.into_iter().map(|to| (index, to)));
        }
        let carriers: BTreeSet<_> =
            remotes.iter().filter_map(|&(link, to)| Some((link, routes::lookup(to, 0)?.link, to.is_ipv6()))).collect();

        let programs = tunnel.map(|(index, _)| bpf::cilium_programs(index, &name)).transpose();
        let scene = Scene {
            network: &network,
            cluster: &spec.cluster,
            tunnel,
            carriers,
            guarded: guard::is_installed()?,
            cilium_programs: programs.to(format!("list the programs on {name}"))?.unwrap_or_default(),
            cilium: spec.settings(Section::Cilium).unwrap_or_default(),
            link_to: &|address| routes::lookup(address, 0).map(|hop| hop.link),
        };
        let mut faults = scene.faults();
        Ok(match faults.next() {
            Some(first) => Finding::joined(first, faults),
            None => Finding::new(CniReason::Compatible, "No clash between the pod network and the VPN was found."),
        })
    }
}
