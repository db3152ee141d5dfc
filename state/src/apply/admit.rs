//! Admission: the checks that a submission passes, and that an update passes again.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, Hold, JobState, Refusal, content};
use prost::Message;

use super::Step;
use crate::access::Actor;
use crate::refusal::invalid;
use crate::resources::licenses;
use crate::spec::shared_user;
use crate::{
    Amount, Array, ArrayPart, Digest, Fit, GPU, Job, JobContent, JobId, NodeId, Partition, Shape, Spec,
    State, TaskSet, Tasks,
};

/// The largest script, and the largest environment.
pub const MAX_CONTENT_BYTES: usize = 4 << 20;
/// For everything else that a job holds: arguments, paths, node lists, dependencies.
const MAX_SPEC_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1024;

/// Every task of an array takes its options and dependencies into the history.
pub(super) fn admit_copies(
    spec: &Spec,
    dependencies: Option<&pb::Dependencies>,
    tasks: u64,
) -> Result<(), Refusal> {
    const FREE_BYTES: usize = 2048;
    const MAX_EXTRA_BYTES: u64 = 256 << 20;
    let bytes = || pb::JobSpec::from(spec).encoded_len() + dependencies.map_or(0, Message::encoded_len);
    if tasks == 1 || (bytes().saturating_sub(FREE_BYTES) as u64).saturating_mul(tasks) <= MAX_EXTRA_BYTES {
        return Ok(());
    }
    let most = FREE_BYTES as u64 + MAX_EXTRA_BYTES / tasks;
    Err(invalid(format!("the options and arguments of an array of {tasks} may take {most} bytes at most")))
}

impl State {
    /// Checks a specification, after filling in what it leaves to the site.
    pub(super) fn admit(&self, owner: &pb::User, spec: pb::JobSpec) -> Result<Spec, Refusal> {
        if spec.encoded_len() > MAX_SPEC_BYTES {
            return Err(invalid(format!(
                "a job's options and arguments may take {MAX_SPEC_BYTES} bytes at most"
            )));
        }
        if spec.name.len().max(spec.account.len()).max(spec.qos.len()) > MAX_NAME_BYTES {
            return Err(invalid(format!(
                "a job's name, account or QOS may be {MAX_NAME_BYTES} bytes at most"
            )));
        }
        spec.mail.as_deref().map(super::mail::check).transpose()?;
        let mut spec = Spec::from(spec);
        if let Some(inside) = self.reservation(&spec.reservation).filter(|_| spec.partitions.is_empty()) {
            spec.partitions.extend(Some(inside.partition.clone()).filter(|name| !name.is_empty()));
        }
        let partitions = self.partitions_open_to(owner, self.partitions_for(&spec.partitions)?)?;
        spec.partitions = partitions.iter().map(|partition| partition.def.name.clone()).collect();
        let (settings, first) = (&self.site.settings, partitions.first().map(|partition| &partition.def));
        if let Some(first) = partitions.first() {
            self.policy.fill_in(&self.site, owner, &mut spec, first);
        }
        // Nobody would be waiting for an allocation's second attempt.
        spec.requeue = Some(spec.requeue.unwrap_or(settings.requeue_by_default) && spec.client.is_none());
        let resources = spec.resources.get_or_insert_default();
        let for_gpus = first.filter(|_| resources.gres.iter().any(|gres| gres.name == GPU));
        if resources.cpus_per_task == 0 && resources.cpus_per_gpu == 0 {
            resources.cpus_per_gpu = for_gpus.map_or(0, |def| def.default_cpus_per_gpu);
        }
        let per_gpu = for_gpus.map(|def| def.default_memory_per_gpu_mb).filter(|&mb| mb != 0);
        let per_gpu = per_gpu.map(|mb| pb::Memory { kind: Some(pb::memory::Kind::PerGpuMb(mb)) });
        let is_set = |memory: &pb::Memory| memory.kind.is_some();
        let defaults = [per_gpu, first.and_then(|def| def.default_memory), settings.default_memory];
        let default = defaults.into_iter().flatten().find(is_set);
        // Under a cap, a default of the whole node is as much as the cap allows.
        let is_all = default.is_some_and(|memory| memory.kind == Some(pb::memory::Kind::PerNodeMb(0)));
        let cap = partitions.first().filter(|_| is_all).and_then(|first| self.site.max_memory(first));
        resources.memory = resources.memory.filter(is_set).or(cap).or(default);
        let licenses = licenses(&self.site, &resources.licenses)?.into_iter();
        resources.licenses = licenses
            .map(|(id, count)| pb::License { name: self.site.license_name(id).into(), count })
            .collect();
        if spec.time_min_s > spec.time_limit_s {
            return Err(Refusal::new(Cause::TimeLimit, "the minimum time is over the time limit"));
        }

        // One partition that can run the job is enough.
        let mut refusal = None;
        for partition in partitions {
            match self.admit_to(partition, owner, &spec) {
                Ok(()) => return Ok(spec),
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        Err(refusal
            .unwrap_or_else(|| Refusal::new(Cause::InvalidPartition, "the site has no default partition")))
    }

    fn partitions_for(&self, names: &[String]) -> Result<Vec<&Partition>, Refusal> {
        let all = self.site.partitions();
        if names.is_empty() {
            return Ok(all.iter().filter(|partition| partition.def.is_default).collect());
        }
        let mut found: Vec<&Partition> = Vec::new();
        for name in names {
            let partition = self.site.partition_named(name).ok_or_else(|| {
                let known: Vec<_> = all.iter().map(|partition| partition.def.name.as_str()).collect();
                let detail = format!("there is no partition {name} (there are: {})", known.join(", "));
                Refusal::new(Cause::InvalidPartition, detail)
            })?;
            if !found.iter().any(|other| other.id == partition.id) {
                found.push(partition);
            }
        }
        Ok(found)
    }

    /// Drops the partitions that the user may not use, unless that is all of them.
    fn partitions_open_to<'a>(
        &self,
        owner: &pb::User,
        mut partitions: Vec<&'a Partition>,
    ) -> Result<Vec<&'a Partition>, Refusal> {
        let mut refusal = None;
        partitions.retain(|partition| partition.admit_user(owner).map_err(|why| refusal = Some(why)).is_ok());
        refusal.filter(|_| partitions.is_empty()).map_or(Ok(partitions), Err)
    }

    fn admit_to(&self, partition: &Partition, owner: &pb::User, spec: &Spec) -> Result<(), Refusal> {
        let (site, name) = (self.site(), &partition.def.name);
        if !partition.takes_jobs() {
            return Err(Refusal::new(Cause::PartitionClosed, format!("partition {name} takes no new jobs")));
        }
        let shapes = Shape::all(site, partition, spec, owner.uid)?;
        shapes.iter().try_for_each(|shape| shape.check_names(site))?;
        let fits: Vec<_> = shapes.into_iter().map(|shape| self.queues.fit(site, shape)).collect();
        let Some(Fit { shape, least_tres, .. }) = fits.first().map(Arc::as_ref) else { return Ok(()) };
        let runs = fits.iter().any(|fit| fit.place_on_idle(site).is_some());
        // What no node could run is refused for that, whatever limit it breaks as well.
        if runs {
            self.policy.admit(site, owner, spec, partition, least_tres)?;
            let Some(inside) = self.admit_reservation(owner, spec)? else { return Ok(()) };
            let reserved = |node: NodeId| {
                let at = inside.shares.binary_search_by_key(&node.0, |share| share.node);
                at.map_or_else(|_| Amount::default(), |at| Amount::of_share(&inside.shares[at]))
            };
            let nodes = || inside.shares.iter().map(|share| (NodeId(share.node), Amount::of_share(share)));
            let detail =
                format!("reservation {} holds too little of partition {name} for the job", inside.name);
            let fits = fits.iter().any(|fit| fit.place(site, reserved, nodes()).is_some());
            return if fits { Ok(()) } else { Err(Refusal::new(Cause::NoSuchResources, detail)) };
        }
        if let Some(&node) = shape.required.iter().find(|&&node| !partition.contains(node)) {
            let detail = format!("node {} is not in partition {name}", site.node_name(node));
            return Err(Refusal::new(Cause::NoSuchResources, detail));
        }
        let defs = || partition.nodes.iter().filter_map(|&node| site.node(node));
        let gpus = |node: &pb::NodeDef| {
            node.gres.iter().filter(|gres| gres.name == GPU).map(|gres| gres.count).sum()
        };
        let asked = spec.resources.as_deref();
        let mut more = String::new();
        if asked.is_some_and(|asked| !asked.gres.is_empty()) {
            more += &format!(", with at most {} GPUs", defs().map(gpus).max().unwrap_or(0u64));
        }
        if asked.is_some_and(|asked| !asked.features.is_empty()) {
            let features: std::collections::BTreeSet<_> =
                defs().flat_map(|node| &node.features).map(String::as_str).collect();
            more += &format!(", and among them the features [{}]", Vec::from_iter(features).join(","));
        }
        if asked.is_some_and(|asked| asked.threads_per_core > 1) {
            let most = defs().map(|node| node.threads_per_core).max().unwrap_or(0);
            more += &format!(", and at most {most} threads a core");
        }
        if asked.is_some_and(|asked| asked.extras().tmp_mb != 0) {
            let most = defs().map(|node| node.tmp_disk_mb).max().unwrap_or(0);
            more += &format!(", and at most {most} MB of scratch disk");
        }
        match site.max_memory(partition).and_then(|cap| cap.kind) {
            Some(pb::memory::Kind::PerCpuMb(mb)) => {
                more += &format!(", and which takes a CPU for every {mb} MB")
            }
            Some(pb::memory::Kind::PerNodeMb(mb)) => more += &format!(", and which allows {mb} MB a node"),
            _ => {}
        }
        let sizes = || partition.nodes.iter().map(|&node| site.capacity(node));
        let detail = format!(
            "the job could never run in partition {name}, whose {} nodes have at most {} CPUs and {} MB each{more}",
            partition.nodes.len(),
            sizes().map(|size| size.cpus).max().unwrap_or(0),
            sizes().map(|size| size.memory_mb).max().unwrap_or(0),
        );
        Err(Refusal::new(Cause::NoSuchResources, detail))
    }

    fn admit_array(&self, runs: &[pb::Run]) -> Result<Option<TaskSet>, Refusal> {
        let refuse = |detail: String| Refusal::new(Cause::InvalidArray, detail);
        let tasks = TaskSet::from_runs(runs).ok_or_else(|| refuse("the indexes are out of order".into()))?;
        let limit = self.site.settings.max_array_size;
        match tasks.last() {
            Some(last) if last >= limit => Err(refuse(format!("array indexes must be below {limit}"))),
            last => Ok(last.map(|_| tasks)),
        }
    }

    /// Finds the digest of each piece of content, and the bytes of those that are new.
    fn admit_content<'a>(
        &self,
        uid: u32,
        enqueue: &'a pb::Enqueue,
    ) -> Result<[(Digest, &'a [u8]); 3], Refusal> {
        let resolve = |content: &'a Option<pb::Content>| match content.as_ref().and_then(|c| c.kind.as_ref())
        {
            None => Ok((Digest::default(), &[][..])),
            Some(content::Kind::Data(data)) if data.len() > MAX_CONTENT_BYTES => {
                Err(invalid(format!("a script or environment may be {MAX_CONTENT_BYTES} bytes at most")))
            }
            Some(content::Kind::Data(data)) => Ok((Digest::of(data), &data[..])),
            Some(content::Kind::Digest(digest)) => Digest::parse(digest)
                .filter(|&digest| self.contents.has(uid, digest))
                .map(|digest| (digest, &[][..]))
                .ok_or_else(|| {
                    Refusal::new(Cause::Stale, "the job's script or environment is no longer stored")
                }),
        };
        let pieces = [
            resolve(&enqueue.script)?,
            resolve(&enqueue.environment)?,
            resolve(&enqueue.environment_changes)?,
        ];
        let spec = enqueue.request.as_ref().and_then(|request| request.spec.as_ref());
        if pieces[0].0 == Digest::default() && spec.is_none_or(|spec| spec.client.is_none()) {
            return Err(invalid("the script is empty"));
        }
        let new = pieces.iter().filter(|(digest, _)| !self.contents.has(uid, *digest));
        let added: u64 = new.map(|(_, data)| data.len() as u64).sum();
        let settings = &self.site.settings;
        for (whose, stored, limit) in [
            ("your", self.contents.bytes_of(uid), settings.user_content_bytes),
            ("all", self.contents.total_bytes(), settings.cluster_content_bytes),
        ] {
            if stored + added > limit {
                let detail = format!("{whose} jobs' scripts and environments take {stored} of {limit} bytes");
                return Err(Refusal::new(Cause::OverCapacity, detail));
            }
        }
        Ok(pieces)
    }
}

impl Step<'_> {
    pub(super) fn enqueue(&mut self, actor: &Actor, enqueue: &pb::Enqueue) -> Result<JobId, Refusal> {
        let request = enqueue.request.as_ref().ok_or_else(|| invalid("the submission describes no job"))?;
        let spec = request.spec.clone().unwrap_or_default();
        if !actor.may_own_jobs {
            return Err(Refusal::new(
                Cause::Denied,
                "a compute node submits only for users with a job on it",
            ));
        }
        if spec.nice < 0 {
            actor.require_operator("use a negative nice value")?;
        }
        if spec.resources.as_ref().is_some_and(|asked| asked.extras().priority != 0) {
            actor.require_operator("set a priority")?;
        }
        if request.encoded_len() > 2 * MAX_SPEC_BYTES {
            return Err(invalid("the job's options, dependencies and array indexes take over 2 MiB"));
        }
        let (state, uid) = (&mut *self.state, actor.user.uid);
        let spec = state.admit(actor.user, spec)?;
        state.admit_deadline(&spec)?;
        let tasks = state.admit_array(&request.tasks)?;
        let (unfinished, limit) = (state.unfinished, state.site.settings.max_jobs);
        let count = tasks.as_ref().map_or(1, TaskSet::len);
        admit_copies(&spec, request.dependencies.as_ref(), count)?;
        state.policy.admit_count(&state.site, actor.user, &spec, count, None)?;
        if unfinished + count > limit {
            let detail = format!("the cluster holds {unfinished} unfinished jobs, and allows {limit}");
            return Err(Refusal::new(Cause::OverCapacity, detail));
        }
        let dependencies = state.admit_dependencies(request.dependencies.as_ref(), &enqueue.past_jobs)?;
        let [script, environment, environment_changes] =
            state.admit_content(uid, enqueue)?.map(|(digest, data)| {
                state.contents.insert(uid, digest, data);
                digest
            });

        let id = state.next_job_id();
        if let Some(tasks) = &tasks {
            state.arrays.insert(id, Array::new(tasks.clone(), request.throttle));
        }
        let job = Job {
            id,
            owner: shared_user(actor.user.clone().into()),
            spec: spec.into_shared(),
            state: JobState::Pending,
            hold: match (request.hold, request.held_by_site) {
                (false, _) => Hold::None,
                (true, false) => Hold::User,
                (true, true) => Hold::Admin,
            },
            dependencies,
            array: tasks.map(|tasks| ArrayPart { id, tasks: Tasks::Many(tasks) }),
            attempt: 0,
            submit: state.time,
            eligible: None,
            start: None,
            end: None,
            recorded: None,
            firm: None,
            setback: None,
            eviction: None,
            course: None,
            shares: Box::default(),
            verdict: None,
            exit: None,
            steps: None,
            content: JobContent { script, environment, environment_changes },
        };
        let job = self.put(job);
        self.first_review(&job, &enqueue.past_jobs);
        Ok(id)
    }
}
