//! The options for GPUs, other generic resources and threads, and how they bear on each other.

use berth_proto::{self as pb, Cause, Per, memory};
use berth_state::GPU;

use super::{Given, OptionError, Options, Problem, set};
use crate::refusal;
use crate::values::{ValueError, parse_count, parse_gpus, parse_gres_requests};

/// `--gres` and `--gpus-per-node` both say how many GPUs a node has, so the later one counts.
pub(super) fn gres(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let asked = parse_gres_requests(&given.text())?;
    let resources = &mut options.resources;
    resources.has_gpus_per_node &= !asked.iter().any(|gres| gres.name == GPU);
    let keeps_gpus = resources.has_gpus_per_node;
    resources.gres.retain(|gres| gres.per() != Per::Node || (keeps_gpus && gres.name == GPU));
    resources.gres.extend(asked);
    Ok(())
}

pub(super) fn gpus(options: &mut Options, given: &Given, per: Per) -> Result<(), Problem> {
    let (asked, resources) = (parse_gpus(&given.text(), per)?, &mut options.resources);
    if per == Per::Node {
        resources.has_gpus_per_node = !asked.is_empty();
    }
    resources.gres.retain(|gres| gres.per() != per || gres.name != GPU);
    resources.gres.extend(asked);
    Ok(())
}

pub(super) fn cpus_per_task(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.rule_out(&["cpus-per-gpu"], given)?;
    (options.resources.cpus_per_task, options.resources.cpus_per_gpu) = (set::count(given)?, 0);
    Ok(())
}

pub(super) fn cpus_per_gpu(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.rule_out(&["cpus-per-task"], given)?;
    (options.resources.cpus_per_task, options.resources.cpus_per_gpu) = (0, set::count(given)?);
    Ok(())
}

pub(super) fn threads_per_core(options: &mut Options, given: &Given) -> Result<(), Problem> {
    options.resources.threads_per_core = set::count(given)?;
    options.resources.hint.clear();
    Ok(())
}

/// `sockets[:cores[:threads]]`, where `*` is any number.
pub(super) fn layout(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let (asked, text) = (&mut options.resources, given.text());
    let places = [&mut asked.sockets_per_node, &mut asked.cores_per_socket, &mut asked.threads_per_core];
    for (place, count) in places.into_iter().zip(text.splitn(3, ':')).filter(|(_, count)| *count != "*") {
        *place = parse_count(count)?;
    }
    Ok(())
}

pub(super) fn hint(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let hint = given.text().to_ascii_lowercase();
    let threads = match hint.as_str() {
        "nomultithread" | "compute_bound" | "memory_bound" => 1,
        "multithread" => 0,
        _ => {
            let advice = "use nomultithread, multithread, compute_bound or memory_bound";
            return Err(ValueError::new(&hint, "a hint", advice).into());
        }
    };
    // As in Slurm, a hint gives way to a count beside it.
    if options.rule_out(&["threads-per-core"], given).is_ok() {
        (options.resources.threads_per_core, options.resources.hint) = (threads, hint);
    }
    Ok(())
}

/// Checks what needs GPUs, and works out the count that `--ntasks-per-gpu` implies.
pub(super) fn settle(asked: &mut pb::Resources) -> Result<(), OptionError> {
    let refuse = |detail| OptionError {
        message: refusal::with_detail(refusal::text(Cause::InvalidGres), detail),
        exit_code: 1,
    };
    tasks_per_gpu(asked).map_err(refuse)?;
    let is_per_gpu = asked.cpus_per_gpu != 0
        || matches!(asked.memory.and_then(|memory| memory.kind), Some(memory::Kind::PerGpuMb(_)));
    if is_per_gpu && !asked.gres.iter().any(|gres| gres.name == GPU) {
        return Err(refuse("--cpus-per-gpu and --mem-per-gpu need a request for GPUs"));
    }
    Ok(())
}

fn tasks_per_gpu(asked: &mut pb::Resources) -> Result<(), &'static str> {
    let each = asked.tasks_per_gpu;
    if each == 0 {
        return Ok(());
    }
    let gpus = |per| {
        let wanted = asked.gres.iter().filter(|gres| gres.name == GPU && gres.per() == per);
        wanted.fold(0, |sum, gres| gres.count.saturating_add(sum))
    };
    let (per_job, per_node) = (gpus(Per::Job), gpus(Per::Node));
    if gpus(Per::Task) != 0 || asked.min_nodes != asked.max_nodes {
        return Err("--ntasks-per-gpu cannot go with --gpus-per-task or a range of nodes");
    }
    let on_node = per_node.saturating_mul(each);
    if ![0, on_node].contains(&asked.tasks_per_node) {
        return Err("--ntasks-per-gpu does not agree with --ntasks-per-node");
    }
    asked.tasks_per_node = on_node;
    let tasks = match (per_job, per_node, asked.tasks) {
        (0, 0, 0) => return Err("--ntasks-per-gpu needs a count of GPUs or of tasks"),
        (0, 0, tasks) => {
            let count = tasks.div_ceil(each);
            let (name, per) = (GPU.to_owned(), Per::Job.into());
            asked.gres.push(pb::GresRequest { name, r#type: String::new(), count, per });
            count.checked_mul(each)
        }
        (0, _, tasks) if asked.min_nodes == 0 => tasks.max(1).checked_next_multiple_of(on_node),
        (0, ..) => on_node.checked_mul(asked.min_nodes),
        _ => per_job.checked_mul(each),
    };
    asked.tasks = tasks
        .filter(|&tasks| [0, tasks].contains(&asked.tasks))
        .ok_or("--ntasks must be --ntasks-per-gpu times the job's GPUs")?;
    Ok(())
}
