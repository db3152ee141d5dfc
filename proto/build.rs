//! Compiles every file in `berth/` with protox, so that building needs no `protoc`.

use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=berth");
    let mut files =
        fs::read_dir("berth")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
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
        .bytes(".berth.Parcel")
        .bytes(".berth.Directive")
        .bytes(".berth.Notice")
        .bytes(".berth.LogEntry")
        .bytes(".berth.HistoryRow")
        .bytes(".berth.SnapshotPart")
        // Rare and large, in messages that are neither.
        .boxed(".berth.Change.kind.manage")
        .boxed(".berth.Change.kind.update_partition")
        .boxed(".berth.Reply.managed")
        .boxed(".berth.Reply.names")
        .boxed(".berth.QueryRequest.table.question")
        .boxed(".berth.Rows.answer")
        .boxed(".berth.Rows.statistics")
        .boxed(".berth.Question.kind.trial")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
