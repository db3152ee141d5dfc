//! Compiles every file in `berth/` with protox, so that building needs no `protoc`.

#[path = "versions/table.rs"]
mod table;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use protox::prost_reflect::DescriptorPool;
use protox::prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};

/// Gives these fields of `JobSpec` the types in `src/shared.rs`, which encode as the plain messages do.
fn share_parts_of_jobs(mut set: FileDescriptorSet) -> FileDescriptorSet {
    const PARTS: [&str; 4] = ["Resources", "Process", "Rendezvous", "Mail"];
    let messages = set.file.iter_mut().flat_map(|file| &mut file.message_type);
    for field in messages.filter(|message| message.name() == "JobSpec").flat_map(|spec| &mut spec.field) {
        if let Some(part) = field.type_name().strip_prefix(".berth.").filter(|name| PARTS.contains(name)) {
            field.type_name = Some(format!(".shared.{part}"));
        }
    }
    let messages = set.file.iter().flat_map(|file| &file.message_type);
    let message_type = messages.filter(|message| PARTS.contains(&message.name())).cloned().collect();
    set.file.push(FileDescriptorProto { package: Some("shared".into()), message_type, ..Default::default() });
    set
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=berth");
    println!("cargo::rerun-if-changed=versions");
    let mut files =
        fs::read_dir("berth")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    // Without the comments, which the generated code gets.
    let schema = protox::Compiler::new(["."])?.open_files(&files)?.encode_file_descriptor_set();
    fs::write(env::var("OUT_DIR")? + "/descriptors.pb", schema)?;
    let descriptors = protox::compile(files, ["."])?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    table::write(&pool, Path::new(&env::var("OUT_DIR")?))?;
    tonic_prost_build::configure()
        .build_transport(false)
        // Large payloads pass through uncopied. Whatever the state keeps stays a Vec, since a slice
        // would keep its whole message alive.
        .bytes(".berth.Submit")
        .bytes(".berth.Content.data")
        .bytes(".berth.ContentRecord")
        .bytes(".berth.Launch")
        .bytes(".berth.Order")
        .bytes(".berth.Rows")
        .bytes(".berth.Sealed")
        .bytes(".berth.Parcel")
        .bytes(".berth.Directive")
        .bytes(".berth.Notice")
        .bytes(".berth.LogEntry")
        .bytes(".berth.HistoryRow")
        .bytes(".berth.SnapshotPart")
        // Rare and large, in messages that are neither.
        .boxed(".berth.Change.kind.manage")
        .boxed(".berth.Change.kind.update_partition")
        .boxed(".berth.Change.kind.reconfigure")
        .boxed(".berth.QueryRequest.table.configuration")
        .boxed(".berth.Rows.configuration")
        .boxed(".berth.Resources.extras")
        .boxed(".berth.Reply.managed")
        .boxed(".berth.Reply.names")
        .boxed(".berth.QueryRequest.table.question")
        .boxed(".berth.Rows.answer")
        .boxed(".berth.Rows.roster")
        .boxed(".berth.Rows.digest")
        .boxed(".berth.Rows.statistics")
        .boxed(".berth.Question.kind.trial")
        .extern_path(".shared", "crate::shared")
        .compile_fds(share_parts_of_jobs(descriptors))?;
    Ok(())
}
