//! `cilium`: one CiliumNodeConfig for each node that has accepted the section, and the restarts that load them.

mod objects;

use std::collections::BTreeMap;

use meshpath_crds::{
    Mode, Section,
    cilium::{Cilium, CiliumState},
    node::DeliveryState,
    selector::HOSTNAME,
    value,
};
use serde_json::{Value, json};

pub use self::objects::{PINS, PODS, Pin, Pod, node_configs};
use crate::{
    Config,
    plan::{View, Write},
    world::World,
};

/// Tells each node how Cilium stands there, and returns the writes with the policy that each is for.
pub fn plan(world: &World, config: &Config, views: &mut [View]) -> Vec<(Option<String>, Write)> {
    let (pods, pins) = (by_node(&world.cilium_pods, |pod| &pod.node), by_node(&world.cilium_pins, |pin| &pin.node));
    let (mut writes, mut restarts, mut halted) = (Vec::new(), Vec::new(), false);
    for view in views {
        let (pods, pins) =
            (pods.get(view.name).map_or(&[][..], Vec::as_slice), pins.get(view.name).map_or(&[][..], Vec::as_slice));
        let settings = view.wanted.settings::<Cilium>(Section::Cilium);
        let present = !(pods.is_empty() && pins.is_empty());
        let wanted = settings.as_ref().filter(|_| present).and_then(|settings| wanted(view, settings));
        // Only the agent knows its interfaces. Until it accepts a change, the node keeps what it has.
        let accepted = view.current(Section::Cilium).is_some_and(|delivery| delivery.state == DeliveryState::Applied);
        let held = wanted.as_ref().and_then(|wanted| pins.iter().find(|(_, pin)| pin.is_like(wanted)));
        let frozen = view.withheld.contains(&Section::Cilium) || view.is_paused();
        match (&wanted, held) {
            (Some(pin), None) => {
                writes.extend((accepted && !frozen).then(|| (Some(pin.policy.clone()), create(pin, world, config))));
            }
            _ if frozen => {}
            _ => {
                let others = pins.iter().filter(|(name, _)| held.is_none_or(|(held, _)| held != name));
                writes.extend(
                    others.map(|(name, pin)| (Some(pin.policy.clone()), Write::RemovePin { name: (*name).clone() })),
                );
            }
        }

        let Some(settings) = settings else { continue };
        let newest = pods.iter().max_by_key(|(_, pod)| pod.configured);
        let state =
            if present { state(held.map(|(_, pin)| *pin), newest.map(|(_, pod)| *pod)) } else { CiliumState::Absent };
        view.wanted.cluster.cilium = Some(state);
        halted |= state == CiliumState::NotReady;
        let due = state == CiliumState::Stale
            && settings.restart_agents
            && pins.len() == 1
            && view.is_available()
            && accepted;
        restarts.extend(newest.filter(|_| due));
    }
    // An agent that the last configuration broke goes first.
    let next = restarts.into_iter().min_by_key(|&(name, pod): &(&String, &Pod)| (pod.ready, name)).filter(|_| !halted);
    writes.extend(next.map(|(name, pod)| (None, Write::RestartCilium { name: name.clone(), uid: pod.uid.clone() })));
    writes
}

fn create(pin: &Pin, world: &World, config: &Config) -> Write {
    let name =
        format!("{}/meshpath-{}", config.cilium_namespace, value::hash(&json!([pin.node, pin.policy, pin.spec])));
    // A name that is taken belongs to one that was edited by hand.
    if world.cilium_pins.contains_key(&name) {
        Write::RemovePin { name }
    } else {
        Write::Pin { name, pin: pin.clone() }
    }
}

fn state(pin: Option<&Pin>, pod: Option<&Pod>) -> CiliumState {
    match (pin, pod.filter(|pod| !pod.terminating)) {
        (None, _) => CiliumState::Unpinned,
        (Some(pin), Some(pod)) if pod.configured <= pin.created => CiliumState::Stale,
        (_, Some(pod)) if pod.ready => CiliumState::Current,
        _ => CiliumState::NotReady,
    }
}

fn by_node<T>(objects: &BTreeMap<String, T>, node: fn(&T) -> &String) -> BTreeMap<&str, Vec<(&String, &T)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, object) in objects {
        groups.entry(node(object).as_str()).or_default().push((name, object));
    }
    groups
}

fn wanted(view: &View, settings: &Cilium) -> Option<Pin> {
    let given = view.wanted.get(Section::Cilium).filter(|given| given.mode == Mode::Enforce)?;
    let devices = settings.devices.as_ref().map(|devices| devices.iter().map(|d| &**d).collect::<Vec<_>>().join(" "));
    let defaults = [("mtu", settings.mtu.map(|mtu| mtu.get().to_string())), ("devices", devices)];
    let defaults: BTreeMap<_, _> = defaults.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let hostname = view.node.labels.get(HOSTNAME).map_or(view.name, String::as_str);
    let spec: Value = json!({"nodeSelector": {"matchLabels": {HOSTNAME: hostname}}, "defaults": defaults});
    (!defaults.is_empty()).then(|| Pin {
        node: view.name.to_owned(),
        policy: given.policy.clone(),
        spec,
        ..Pin::default()
    })
}

impl Pin {
    fn is_like(&self, other: &Self) -> bool {
        (&self.policy, &self.spec) == (&other.policy, &other.spec)
    }
}
