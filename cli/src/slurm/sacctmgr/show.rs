//! `sacctmgr show`.

use std::process::ExitCode;

use berth_proto::query_request::Table;
use berth_proto::{Entity, ManagedTable};
use berth_slurm::fields::MANAGED_FIELDS;
use berth_slurm::format::{Command, named_layout};
use berth_slurm::policy::abbreviates;

use super::Options;
use super::words::{select, split};
use crate::slurm::Error;
use crate::slurm::listing::Listing;

/// Slurm's, and what it adds under `withassoc`.
fn usual_format(entity: Entity) -> [&'static str; 2] {
    match entity {
        Entity::Account => [
            "Account,Descr,Org",
            "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins,\
             MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS",
        ],
        Entity::User => [
            "User,DefaultAccount,Admin",
            "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,\
             DefaultQOS",
        ],
        Entity::Association => [
            "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,\
             MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins",
            "",
        ],
        Entity::Qos => [
            "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,\
             GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,\
             MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES",
            "",
        ],
        Entity::Cluster => [
            "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,\
             QOS,DefaultQOS",
            "",
        ],
        Entity::Coordinator => ["Account,Coordinators", ""],
    }
}

pub fn run(entity: Entity, words: &[String], options: &Options) -> Result<ExitCode, Error> {
    let mut table = ManagedTable {
        entity: entity.into(),
        with_associations: options.with_associations,
        ..Default::default()
    };
    let (mut formats, mut coordinators) = (Vec::new(), "");
    for word in words {
        // Shorter beginnings could be names.
        let is = |name: &str| word.len() >= name.len().min(5) && abbreviates(word, name);
        match split(word) {
            (key, format) if abbreviates(key, "format") => formats.push(format),
            _ if is("where") => {}
            _ if is("withassociations") => table.with_associations = true,
            _ if is("withcoordinators") => coordinators = "Coordinators",
            _ if is("withsubaccounts") => table.with_sub_accounts = true,
            _ if is("tree") => table.tree = true,
            _ if ["withdeleted", "withrawqoslevel", "wolimits", "wopinfo", "woplimits", "onlydefaults"]
                .into_iter()
                .any(is) =>
            {
                return Err(Error::new(format!("{word} is not supported")));
            }
            _ => select(table.selection.get_or_insert_default(), entity, word, true)?,
        }
    }
    if formats.is_empty() {
        let [own, of_associations] = usual_format(entity);
        formats = vec![own, if table.with_associations { of_associations } else { "" }, coordinators];
    }
    let mut layout = named_layout(MANAGED_FIELDS, &formats.join(","))?;
    for column in layout.columns.iter_mut().filter(|column| table.tree && column.header == "Account") {
        (column.width, column.right) = (column.width.max(20), false);
    }
    let mut listing = Listing::new(Command::Sacct, "Problem talking to the database: ")?;
    (listing.no_header, listing.json) = (options.no_header, options.json);
    listing.print_table(Table::Managed(table), layout, options.parsable)
}
