//! PMI-1 and PMI-2, on a socket that each task inherits. A task's first line says which it speaks.
//!
//! Each node keeps the whole key-value space. A fence brings it what the other nodes have put.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use berth_proto::{self as pb, Topic, notice};
use berth_slurm::ranks;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::flock::{Event, Events};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_VALUE_BYTES: usize = 1024;
const MAPPING: &str = "PMI_process_mapping";
/// PMI-2 puts a message's length in this many characters before it.
const LENGTH_CHARS: usize = 6;

type Fields = HashMap<String, String>;
type Answer = Vec<(&'static str, String)>;

pub struct Pmi {
    events: Events,
    pub name: String,
    pub size: u32,
    local_size: usize,
    values: RefCell<HashMap<String, String>>,
    /// Keys and values put since the last fence, each followed by a NUL.
    unshared: RefCell<Vec<u8>>,
    in_fence: Cell<usize>,
    fences: watch::Sender<()>,
    node_values: watch::Sender<HashMap<String, String>>,
}

impl Pmi {
    pub fn new(charge: &pb::Charge, events: Events) -> Rc<Self> {
        let attempt = charge.attempt.unwrap_or_default();
        let mapping =
            Some(mapping(&charge.task_counts, charge.plane)).filter(|text| text.len() < MAX_VALUE_BYTES);
        Rc::new(Self {
            events,
            name: format!("{}.{}", attempt.job, attempt.step()),
            size: charge.task_counts.iter().sum(),
            local_size: charge.tasks.len(),
            values: RefCell::new(mapping.map(|mapping| (MAPPING.to_owned(), mapping)).into_iter().collect()),
            unshared: RefCell::default(),
            in_fence: Cell::new(0),
            fences: watch::Sender::new(()),
            node_values: watch::Sender::default(),
        })
    }

    /// Serves one task, and returns its end of the socket.
    pub fn serve(self: &Rc<Self>, rank: u32) -> io::Result<OwnedFd> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (pmi, stream) = (self.clone(), BufReader::with_capacity(256, UnixStream::from_std(ours)?));
        tokio::task::spawn_local(async move { pmi.converse(rank, stream).await });
        Ok(theirs.into())
    }

    async fn converse(&self, rank: u32, mut stream: BufReader<UnixStream>) -> io::Result<()> {
        loop {
            let mut line = String::new();
            if (&mut stream).take(MAX_REQUEST_BYTES as u64).read_line(&mut line).await? == 0 {
                return Ok(());
            }
            let request = fields(line.split_whitespace());
            let Some((command, answer)) = self.answer_first(&request).await else { continue };
            let answer: String = answer.iter().map(|(key, value)| format!(" {key}={value}")).collect();
            stream.write_all(format!("cmd={command}{answer}\n").as_bytes()).await?;
            if field(&request, "pmi_version") == "2" {
                while self.serve_second(rank, &mut stream).await? {}
            }
        }
    }

    /// PMI-1. An abort gets no answer.
    async fn answer_first(&self, request: &Fields) -> Option<(&'static str, Answer)> {
        let (command, mut answer) = match field(request, "cmd") {
            "init" => {
                let (version, minor) =
                    if field(request, "pmi_version") == "2" { ("2", "0") } else { ("1", "1") };
                ("response_to_init", vec![("pmi_version", version.into()), ("pmi_subversion", minor.into())])
            }
            "get_maxes" => {
                let most = [("kvsname_max", 256), ("keylen_max", 64), ("vallen_max", MAX_VALUE_BYTES)];
                ("maxes", most.map(|(key, bytes)| (key, bytes.to_string())).into())
            }
            "get_appnum" => ("appnum", vec![("appnum", "-1".into())]),
            "get_universe_size" => ("universe_size", vec![("size", self.size.to_string())]),
            "get_my_kvsname" => ("my_kvsname", vec![("kvsname", self.name.clone())]),
            "put" => ("put_result", self.put(request)),
            "barrier_in" => ("barrier_out", self.fence().await),
            "get" => match self.get(request) {
                Some(value) => ("get_result", vec![("value", value)]),
                None => {
                    return Some(("get_result", vec![("rc", "-1".into()), ("msg", "key_not_found".into())]));
                }
            },
            "finalize" => ("finalize_ack", Vec::new()),
            "abort" => return self.abort(field(request, "exitcode").parse().unwrap_or(1)),
            _ => return self.refuse(request),
        };
        answer.insert(0, ("rc", "0".into()));
        Some((command, answer))
    }

    /// One request of PMI-2. Returns whether another may follow.
    async fn serve_second(&self, rank: u32, stream: &mut BufReader<UnixStream>) -> io::Result<bool> {
        let mut length = [0; LENGTH_CHARS];
        stream.read_exact(&mut length).await?;
        let length =
            String::from_utf8_lossy(&length).trim().parse().ok().filter(|&bytes| bytes <= MAX_REQUEST_BYTES);
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        stream.read_exact(&mut body).await?;
        // A semicolon in a value is doubled.
        let body = String::from_utf8_lossy(&body).replace(";;", "\0");
        let request = fields(body.split(';').map(|item| item.replace('\0', ";")));
        if let Some(mut answer) = self.answer_second(rank, &request).await {
            answer.extend(request.get("thrid").map(|thread| ("thrid", thread.clone())));
            let answer: String =
                answer.iter().map(|(key, value)| format!("{key}={};", value.replace(';', ";;"))).collect();
            let body = format!("cmd={}-response;{answer}rc=0;", field(&request, "cmd"));
            stream.write_all(format!("{:<LENGTH_CHARS$}{body}", body.len()).as_bytes()).await?;
        }
        Ok(field(&request, "cmd") != "finalize")
    }

    async fn answer_second(&self, rank: u32, request: &Fields) -> Option<Answer> {
        let found = |value: Option<String>| match value {
            Some(value) => vec![("found", "TRUE".into()), ("value", value)],
            None => vec![("found", "FALSE".into())],
        };
        let key = field(request, "key");
        Some(match field(request, "cmd") {
            "fullinit" => {
                let fixed = [("pmi-version", "2"), ("pmi-subversion", "0"), ("appnum", "-1")];
                let own = [("rank", rank.to_string()), ("size", self.size.to_string())];
                let flags = ["debugged", "pmiverbose"].map(|key| (key, "FALSE"));
                fixed.into_iter().chain(flags).map(|(key, value)| (key, value.into())).chain(own).collect()
            }
            "job-getid" => vec![("jobid", self.name.clone())],
            "kvs-put" => self.put(request),
            "kvs-fence" => self.fence().await,
            "info-getjobattr" if key == "universeSize" => found(Some(self.size.to_string())),
            "kvs-get" | "info-getjobattr" => found(self.get(request)),
            "info-putnodeattr" => {
                self.node_values
                    .send_modify(|values| drop(values.insert(key.into(), field(request, "value").into())));
                Vec::new()
            }
            "info-getnodeattr" => {
                let (mut values, waits) = (self.node_values.subscribe(), field(request, "wait") == "TRUE");
                let values = values.wait_for(|values| !waits || values.contains_key(key)).await.ok()?;
                found(values.get(key).cloned())
            }
            "finalize" => Vec::new(),
            "abort" => return self.abort(1),
            _ => return self.refuse(request),
        })
    }

    fn put(&self, request: &Fields) -> Answer {
        let (key, value) = (field(request, "key"), field(request, "value"));
        self.unshared.borrow_mut().extend(format!("{key}\0{value}\0").bytes());
        self.values.borrow_mut().insert(key.into(), value.into());
        Vec::new()
    }

    fn get(&self, request: &Fields) -> Option<String> {
        self.values.borrow().get(field(request, "key")).cloned()
    }

    async fn fence(&self) -> Answer {
        let mut fences = self.fences.subscribe();
        self.in_fence.set((self.in_fence.get() + 1) % self.local_size);
        if self.in_fence.get() == 0 {
            let exchange = pb::Exchange {
                topic: Topic::PmiFence.into(),
                data: self.unshared.take(),
                ..Default::default()
            };
            self.events.send(Event::Notice(notice::Kind::Exchange(exchange))).ok();
        }
        fences.changed().await.ok();
        Vec::new()
    }

    /// Takes what all nodes have put.
    pub fn complete_fence(&self, data: &[u8]) {
        let mut texts = data.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        self.values.borrow_mut().extend(std::iter::from_fn(|| texts.next().zip(texts.next())));
        self.fences.send_replace(());
    }

    fn abort<T>(&self, code: i32) -> Option<T> {
        self.events.send(Event::Notice(notice::Kind::Abort(code))).ok();
        None
    }

    /// A task that is left without its answer would wait for ever.
    fn refuse<T>(&self, request: &Fields) -> Option<T> {
        let command = request.get("cmd").or(request.get("mcmd"))?;
        self.events.send(Event::Trouble(format!("the PMI request {command} is not supported"))).ok();
        self.abort(1)
    }
}

fn fields(items: impl Iterator<Item = impl AsRef<str>>) -> Fields {
    items
        .filter_map(|item| item.as_ref().split_once('=').map(|(key, value)| (key.into(), value.into())))
        .collect()
}

fn field<'a>(request: &'a Fields, key: &str) -> &'a str {
    request.get(key).map_or("", String::as_str)
}

/// Which node each rank is on, as runs of (first node, nodes, ranks on each). Readers repeat the list.
fn mapping(task_counts: &[u32], plane: u32) -> String {
    let mut runs: Vec<(usize, usize, u32)> = Vec::new();
    for (node, ranks) in ranks::blocks(task_counts, plane) {
        match runs.last_mut() {
            Some((first, nodes, each)) if *first + *nodes == node && *each as usize == ranks.len() => {
                *nodes += 1
            }
            _ => runs.push((node, 1, ranks.len() as u32)),
        }
    }
    if runs.iter().all(|run| Some(run) == runs.first()) {
        runs.truncate(1);
    }
    let runs: String = runs.iter().map(|(first, nodes, each)| format!(",({first},{nodes},{each})")).collect();
    format!("(vector{runs})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mapping_follows_the_distribution() {
        assert_eq!(mapping(&[3, 1], 0), "(vector,(0,1,3),(1,1,1))");
        assert_eq!(mapping(&[400; 50], 1), "(vector,(0,50,1))");
        assert_eq!(mapping(&[3, 2], 2), "(vector,(0,2,2),(0,1,1))");
    }
}
