//! What a job needs of a partition's nodes. Jobs of one shape fit in exactly the same places, so one miss
//! dismisses them all. The time limit is no part of it.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, Per, Refusal, memory};

use super::{GPU, GRES_KINDS, features};
use crate::refusal::invalid;
use crate::{LicenseId, NodeId, Partition, PartitionId, Site, Spec, Tres};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub partition: PartitionId,
    pub min_nodes: u32,
    /// The job takes more nodes than its minimum, up to this many, if they are free.
    pub wanted_nodes: u32,
    pub max_nodes: u32,
    /// In all. Zero if every node simply gets `max_tasks_per_node`.
    pub tasks: u32,
    pub max_tasks_per_node: u32,
    pub cpus_per_task: u32,
    pub(super) cpus_per_gpu: u32,
    pub(super) threads_per_core: u32,
    pub(super) tasks_per_core: u32,
    /// The least that the job takes of each node.
    pub(super) min_cpus: u32,
    /// The least that each node must have.
    pub(super) sockets: u32,
    pub(super) cores_per_socket: u32,
    pub(super) tmp_mb: u64,
    pub(super) tasks_per_socket: u32,
    pub(super) memory: Memory,
    /// The partition's cap, for each CPU or on each node.
    pub(super) most_memory: Option<Memory>,
    pub(super) contiguous: bool,
    /// Features, each with how many nodes of its own must have it.
    pub(super) quotas: Vec<(String, u32)>,
    pub sharing: Sharing,
    /// GPUs in all, where the job asks for them that way.
    pub gpus: u32,
    /// Typed needs come first, so that an untyped one cannot take their devices.
    pub(super) gres: Vec<GresNeed>,
    /// Without brackets.
    pub(super) features: Text,
    pub licenses: Vec<(LicenseId, u32)>,
    pub required: Vec<NodeId>,
    pub excluded: Vec<NodeId>,
    /// Empty outside advance reservations.
    pub reservation: Text,
}

/// An empty `String` points at no page, which costs a vectorised `memcmp` hundreds of cycles.
type Text = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
    All,
    /// The same part of the node's memory as of its CPUs.
    Proportional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    Anyone,
    /// Only with other jobs of this user.
    User(u32),
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GresNeed {
    pub is_untyped: bool,
    pub name: String,
    pub kind: String,
    pub count: u32,
    pub per: Per,
}

impl GresNeed {
    pub fn matches(&self, gres: &pb::Gres) -> bool {
        gres.name == self.name && (self.is_untyped || gres.r#type == self.kind)
    }

    /// How many a node needs for its tasks and its part of the job's GPUs.
    pub fn on_node(&self, tasks: u32, gpus: u32) -> u32 {
        match self.per {
            Per::Node => self.count,
            Per::Task => self.count.saturating_mul(tasks),
            Per::Job => gpus,
        }
    }
}

/// The counts of nodes and tasks that a job asks for, once those implied by its GPUs are filled in.
struct Counts {
    min_nodes: u32,
    max_nodes: u32,
    tasks: u32,
    gpus: u32,
}

fn gres_needs(asked: &pb::Resources) -> Result<(Vec<GresNeed>, Counts), Refusal> {
    let refuse = |detail: &str| Refusal::new(Cause::InvalidGres, detail);
    let need = |gres: &pb::GresRequest| GresNeed {
        is_untyped: gres.r#type.is_empty(),
        name: gres.name.clone(),
        kind: gres.r#type.clone(),
        count: gres.count,
        per: gres.per(),
    };
    let mut needs: Vec<_> = asked.gres.iter().filter(|gres| gres.count != 0).map(need).collect();
    let (min_nodes, max_nodes) = (asked.min_nodes, asked.max_nodes.max(asked.min_nodes));
    let mut counts = Counts { min_nodes, max_nodes, tasks: asked.tasks, gpus: 0 };
    if let Some(at) = needs.iter().position(|need| need.per == Per::Job) {
        let total = needs.remove(at);
        let beside = needs.iter().find(|need| need.name == GPU);
        // Beside a count for each node or task, the total says how many of those there are.
        match beside.map(|each| (each.per, total.count / each.count, total.count % each.count)) {
            _ if total.name != GPU => return Err(refuse("only GPUs can be counted for a whole job")),
            None => (counts.gpus, needs) = (total.count, [needs, vec![total]].concat()),
            Some((Per::Node, nodes, 0)) if max_nodes == 0 || (min_nodes..=max_nodes).contains(&nodes) => {
                (counts.min_nodes, counts.max_nodes) = (nodes, nodes);
            }
            Some((Per::Task, tasks, 0)) if [0, tasks].contains(&asked.tasks) => counts.tasks = tasks,
            Some(_) => return Err(refuse("the job's counts of GPUs do not agree with each other")),
        }
    }
    needs.sort();
    if needs.len() > GRES_KINDS || needs.iter().filter(|need| need.per == Per::Job).count() > 1 {
        return Err(refuse("the job asks for too many kinds of generic resource"));
    }
    Ok((needs, counts))
}

fn bad_features(error: features::Error) -> Refusal {
    Refusal::new(Cause::InvalidFeature, error.to_string())
}

fn quotas(asked: &pb::Resources) -> Result<Vec<(String, u32)>, Refusal> {
    let extras = asked.extras();
    if !extras.counts_features || !asked.features.contains('*') {
        return Ok(Vec::new());
    }
    if extras.contiguous || !extras.prefer.is_empty() {
        return Err(invalid("counts of features cannot go with --contiguous or --prefer"));
    }
    features::counts(&asked.features).map_err(bad_features)
}

/// Each licence once, by ascending id.
pub(crate) fn licenses(site: &Site, asked: &[pb::License]) -> Result<Vec<(LicenseId, u32)>, Refusal> {
    let refuse = |detail| Refusal::new(Cause::InvalidLicense, detail);
    let mut needs = std::collections::BTreeMap::new();
    for pb::License { name, count } in asked.iter().filter(|license| license.count != 0) {
        let id = site.license_id(name).ok_or_else(|| refuse(format!("there is no licence {name}")))?;
        let (need, total): (&mut u32, _) = (needs.entry(id).or_default(), site.license_count(id));
        *need = need.saturating_add(*count);
        if *need > total {
            return Err(refuse(format!("the site has {total} of licence {name}")));
        }
    }
    Ok(needs.into_iter().collect())
}

impl Shape {
    /// The job's shapes in a partition: one, or one for each alternative of its features. Those that it
    /// prefers come first.
    pub fn all(site: &Site, partition: &Partition, spec: &Spec, uid: u32) -> Result<Vec<Self>, Refusal> {
        let none = pb::Resources::default();
        let asked = spec.resources.as_deref().unwrap_or(&none);
        let mut shape = Self::new(site, partition, asked)?;
        if !spec.reservation.is_empty() {
            shape.reservation = spec.reservation.as_str().into();
        }
        if asked.exclusive_user && shape.sharing == Sharing::Anyone {
            shape.sharing = Sharing::User(uid);
        }
        let prefer = &asked.extras().prefer;
        let required = if shape.quotas.is_empty() { asked.features.as_str() } else { "" };
        if required.is_empty() && prefer.is_empty() {
            return Ok(vec![shape]);
        }
        let mut all = Vec::new();
        for text in Some(prefer.as_str()).filter(|text| !text.is_empty()).into_iter().chain([required]) {
            let alternatives = features::alternatives(text).map_err(bad_features)?;
            all.extend(
                alternatives.into_iter().map(|features| Self { features: features.into(), ..shape.clone() }),
            );
        }
        Ok(all)
    }

    /// All but what depends on the job's owner, reservation and features: enough to tell its size.
    pub fn new(site: &Site, partition: &Partition, asked: &pb::Resources) -> Result<Self, Refusal> {
        let (required, excluded) =
            (site.resolve(&asked.required_nodes)?, site.resolve(&asked.excluded_nodes)?);
        let (gres, Counts { min_nodes, max_nodes: asked_max, tasks, gpus }) = gres_needs(asked)?;
        let needed_for_tasks =
            if asked.tasks_per_node == 0 { 0 } else { tasks.div_ceil(asked.tasks_per_node) };
        let named = u32::try_from(required.len()).unwrap_or(u32::MAX);
        let quotas = quotas(asked)?;
        let counted = quotas.iter().fold(0, |sum: u32, (_, count)| sum.saturating_add(*count));
        let min_nodes = min_nodes.max(named).max(needed_for_tasks).max(counted).max(1);
        if asked_max != 0 && min_nodes > asked_max {
            return Err(invalid(format!(
                "the job allows {asked_max} nodes, but its node list or tasks need {min_nodes}"
            )));
        }
        // Every node gets a task, and one of the job's GPUs.
        let most = [tasks, gpus].into_iter().filter(|&count| count != 0).min().unwrap_or(u32::MAX);
        if most < min_nodes {
            let what = if most == tasks { "tasks" } else { "GPUs" };
            return Err(invalid(format!("{most} {what} cannot use {min_nodes} nodes")));
        }
        let (tasks, tasks_per_node) = if asked.overcommit { (0, 0) } else { (tasks, asked.tasks_per_node) };
        // A job that only counts GPUs keeps to the nodes that it names, if those have enough.
        let is_held = |need: &GresNeed| {
            let named = required.iter().filter_map(|&node| site.node(node)).flat_map(|node| &node.gres);
            named.filter(|gres| need.matches(gres)).map(|gres| gres.count).sum::<u64>() >= gpus.into()
        };
        let may_spread = tasks != 0 || !gres.iter().any(|need| need.per == Per::Job && is_held(need));
        let is_open_ended =
            asked_max == 0 && !asked.overcommit && may_spread && most != u32::MAX && needed_for_tasks == 0;
        let max_nodes = if is_open_ended { most } else { asked_max.clamp(min_nodes, most) };
        let has_gpus = gres.iter().any(|need| need.name == GPU);
        Ok(Self {
            partition: partition.id,
            min_nodes,
            wanted_nodes: if asked_max == 0 || asked.use_min_nodes { min_nodes } else { max_nodes },
            max_nodes,
            tasks,
            max_tasks_per_node: if tasks_per_node == 0 { tasks.max(1) } else { tasks_per_node },
            cpus_per_task: asked.cpus_per_task.max(1),
            cpus_per_gpu: asked.cpus_per_gpu,
            threads_per_core: asked.threads_per_core,
            tasks_per_core: asked.tasks_per_core,
            min_cpus: asked.min_cpus,
            sockets: asked.sockets_per_node,
            cores_per_socket: asked.cores_per_socket,
            tmp_mb: asked.extras().tmp_mb,
            tasks_per_socket: asked.extras().tasks_per_socket,
            contiguous: asked.extras().contiguous,
            quotas,
            most_memory: match site.max_memory(partition).and_then(|cap| cap.kind) {
                Some(memory::Kind::PerCpuMb(mb @ 1..)) => Some(Memory::PerCpu(mb)),
                Some(memory::Kind::PerNodeMb(mb @ 1..)) => Some(Memory::PerNode(mb)),
                _ => None,
            },
            memory: match asked.memory.and_then(|memory| memory.kind) {
                Some(memory::Kind::PerNodeMb(0) | memory::Kind::PerCpuMb(0) | memory::Kind::PerGpuMb(0)) => {
                    Memory::All
                }
                Some(memory::Kind::PerNodeMb(mb)) => Memory::PerNode(mb),
                Some(memory::Kind::PerCpuMb(mb)) => Memory::PerCpu(mb),
                Some(memory::Kind::PerGpuMb(mb)) if has_gpus => Memory::PerGpu(mb),
                Some(memory::Kind::PerGpuMb(_)) | None => Memory::Proportional,
            },
            sharing: if asked.exclusive || partition.def.exclusive {
                Sharing::Nobody
            } else {
                Sharing::Anyone
            },
            gpus,
            gres,
            features: Text::default(),
            licenses: licenses(site, &asked.licenses)?,
            required,
            excluded,
            reservation: Text::default(),
        })
    }

    /// Refuses a feature or a generic resource that no node of the site has.
    pub(crate) fn check_names(&self, site: &Site) -> Result<(), Refusal> {
        let mut unknown = None;
        let mut is_known = |name: &str| {
            let found = site.classes().any(|node| node.features.iter().any(|feature| feature == name));
            unknown = unknown.take().or((!found).then(|| format!("no node has the feature {name}")));
            found
        };
        self.quotas.iter().for_each(|(name, _)| _ = is_known(name));
        let malformed = features::holds(&self.features, &mut is_known).err().map(|error| error.to_string());
        if let Some(detail) = malformed.or(unknown) {
            return Err(Refusal::new(Cause::InvalidFeature, detail));
        }
        match self
            .gres
            .iter()
            .find(|need| !site.classes().flat_map(|node| &node.gres).any(|gres| need.matches(gres)))
        {
            Some(need) if need.is_untyped => {
                Err(Refusal::new(Cause::InvalidGres, format!("no node has a {}", need.name)))
            }
            Some(need) => Err(Refusal::new(
                Cause::InvalidGres,
                format!("no node has a {} of type {}", need.name, need.kind),
            )),
            None => Ok(()),
        }
    }

    /// Whether any one node with room for all the tasks would do.
    pub fn takes_any_node(&self) -> bool {
        self.required.is_empty() && self.quotas.is_empty()
    }

    /// The tasks that the job has on its fewest nodes.
    pub fn least_tasks(&self) -> u32 {
        if self.tasks == 0 { self.min_nodes.saturating_mul(self.max_tasks_per_node) } else { self.tasks }
    }

    /// What the job asks for, without what whole cores or whole nodes would add.
    pub fn least_tres(&self, site: &Site) -> Tres {
        let (nodes, tasks) = (u64::from(self.min_nodes), u64::from(self.least_tasks()));
        let (mut tres, mut gpus) = (Tres { nodes, ..Tres::default() }, 0u64);
        for need in &self.gres {
            let count = u64::from(need.count)
                * match need.per {
                    Per::Node => nodes,
                    Per::Task => tasks,
                    Per::Job => 1,
                };
            gpus = gpus.saturating_add(if need.name == GPU { count } else { 0 });
            tres.add_gres(&need.name, &need.kind, count);
        }
        self.licenses.iter().for_each(|&(id, count)| tres.add_license(site.license_name(id), count.into()));
        tres.cpus =
            (tasks * u64::from(self.cpus_per_task)).max(gpus.saturating_mul(self.cpus_per_gpu.into()));
        tres.memory_mb = match self.memory {
            Memory::PerNode(mb) => mb.saturating_mul(nodes),
            Memory::PerCpu(mb) => mb.saturating_mul(tres.cpus),
            Memory::PerGpu(mb) => mb.saturating_mul(gpus),
            Memory::All | Memory::Proportional => 0,
        };
        tres
    }
}
