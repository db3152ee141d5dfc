//! Carries the daemons' gRPC calls, frame by frame. As over TCP, a stream keeps its order, stalls while its
//! path is cut, and loses a frame only by breaking. Streams overtake one another freely.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_client::{Connection, Peer, Wire};
use berth_storage::lock;
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::http::{Request, Response, request, response};
use tonic::service::Routes;
use tonic::{ConnectError, Status};
use tower::ServiceExt;

use crate::kernel;
use crate::trace::note;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A host's place in the network. A controller's is its id less one.
pub type Place = usize;

/// One direction between two hosts.
#[derive(Clone, Copy, Default)]
struct Path {
    cuts: i32,
    /// A stream breaks when this changes.
    resets: u64,
}

pub struct Network {
    paths: Vec<Vec<watch::Sender<Path>>>,
    listeners: Mutex<BTreeMap<Place, UnboundedSender<(Outlet, Inlet)>>>,
    pub losses_per_thousand: AtomicU32,
    pub longest_delay_ms: AtomicU32,
}

enum Part {
    Request(Box<request::Parts>),
    Response(Box<response::Parts>),
    Frame(Frame<Bytes>),
    End,
}

pub fn address(controller: Place) -> String {
    format!("c{}:1", controller + 1)
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        let paths = (0..hosts).map(|_| (0..hosts).map(|_| Default::default()).collect()).collect();
        Self { paths, listeners: Mutex::default(), losses_per_thousand: 0.into(), longest_delay_ms: 0.into() }
    }

    /// Adds one cut to a path, or with -1 takes one away.
    pub fn cut(&self, from: Place, to: Place, change: i32) {
        self.paths[from][to].send_modify(|path| path.cuts += change);
    }

    /// Breaks every stream between two hosts.
    pub fn reset(&self, a: Place, b: Place) {
        [(a, b), (b, a)]
            .iter()
            .for_each(|&(from, to)| self.paths[from][to].send_modify(|path| path.resets += 1));
    }

    /// What others see when a host's daemon ends.
    pub fn hang_up(&self, host: Place) {
        lock(&self.listeners).remove(&host);
        (0..self.paths.len()).for_each(|other| self.reset(host, other));
    }

    pub fn wire(&'static self, from: Place, caller: Peer) -> Wire {
        Arc::new(move |wanted| {
            let to = (0..self.paths.len()).find(|&place| address(place) == wanted).expect("a host is there");
            let caller = caller.clone();
            Connection::new(tower::service_fn(move |mut request: Request<Body>| {
                request.extensions_mut().insert(caller.clone());
                self.call(from, to, request)
            }))
        })
    }

    pub async fn listen<E>(&self, host: Place, routes: Routes) -> Result<(), E> {
        let (listener, mut calls) = unbounded_channel();
        lock(&self.listeners).insert(host, listener);
        let routes = routes.prepare();
        while let Some((request, response)) = calls.recv().await {
            tokio::spawn(answer(routes.clone(), request, response));
        }
        pending().await
    }

    async fn call(
        &'static self,
        from: Place,
        to: Place,
        request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let listener = lock(&self.listeners).get(&to).cloned();
        let Some(listener) = listener else {
            sleep(Duration::from_millis(1)).await;
            timeout(CONNECT_TIMEOUT, is_whole(self.paths[from][to].subscribe())).await.ok();
            let refused = ConnectError(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            return Err(Status::from_error(refused.into()));
        };
        let ((mut inlet, served), (answering, mut outlet)) = (self.pipe(from, to), self.pipe(to, from));
        let (head, body) = request.into_parts();
        listener.send((served, answering)).ok();
        tokio::spawn(async move {
            inlet.send(Part::Request(head.into()))?;
            inlet.pump(body).await
        });
        let Part::Response(head) = outlet.next().await? else { unreachable!("a response has a head") };
        Ok(Response::from_parts(*head, outlet.into_body()))
    }

    fn pipe(&'static self, from: Place, to: Place) -> (Inlet, Outlet) {
        let (sender, parts) = unbounded_channel();
        let view = |from: Place, to: Place| {
            let path = self.paths[from][to].subscribe();
            let resets = path.borrow().resets;
            View { path, resets }
        };
        (
            Inlet { network: self, parts: sender, back: view(to, from) },
            Outlet { parts, forth: view(from, to) },
        )
    }
}

async fn is_whole(mut path: watch::Receiver<Path>) {
    path.wait_for(|path| path.cuts == 0).await.ok();
}

async fn answer(routes: Routes, mut request: Outlet, mut response: Inlet) -> Option<()> {
    let Part::Request(head) = request.next().await.ok()? else { unreachable!("a request has a head") };
    let served = routes.oneshot(Request::from_parts(*head, request.into_body()));
    let (head, body) = response.unless_abandoned(served).await?.ok()?.into_parts();
    response.send(Part::Response(head.into()))?;
    response.pump(body).await
}

/// A path as one stream sees it.
struct View {
    path: watch::Receiver<Path>,
    resets: u64,
}

impl View {
    /// Waits for `event`, and then for the path to carry word of it. None if the stream breaks first.
    async fn carry<T>(&mut self, event: impl Future<Output = T>) -> Option<T> {
        let is_broken = |path: &Path| path.resets != self.resets;
        let outcome = tokio::select! {
            biased;
            () = self.path.wait_for(is_broken).map(drop) => return None,
            outcome = event => outcome,
        };
        let path = *self.path.wait_for(|path| path.cuts == 0 || is_broken(path)).await.ok()?;
        (!is_broken(&path)).then_some(outcome)
    }
}

/// Dropping this before the end breaks the stream.
struct Inlet {
    network: &'static Network,
    /// Each with the time at which it arrives.
    parts: UnboundedSender<(Duration, Part)>,
    back: View,
}

impl Inlet {
    fn send(&self, part: Part) -> Option<()> {
        if fastrand::u32(..1000) < self.network.losses_per_thousand.load(Relaxed) {
            note("a frame is lost", "its stream breaks");
            return None;
        }
        let delay =
            Duration::from_millis(fastrand::u32(..=self.network.longest_delay_ms.load(Relaxed)).into());
        // Even to a reader that has gone: the sender cannot know that yet.
        self.parts.send((kernel::elapsed() + delay, part)).ok();
        Some(())
    }

    async fn unless_abandoned<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = self.back.carry(self.parts.closed()) => None,
        }
    }

    async fn pump(&mut self, mut body: Body) -> Option<()> {
        while let Some(frame) = self.unless_abandoned(body.frame()).await? {
            let frame = frame.ok()?;
            kernel::mix(frame.data_ref().map_or(&[], |data| data));
            self.send(Part::Frame(frame))?;
        }
        self.send(Part::End)
    }
}

struct Outlet {
    parts: UnboundedReceiver<(Duration, Part)>,
    forth: View,
}

impl Outlet {
    async fn next(&mut self) -> Result<Part, Status> {
        let arrival = async {
            let (due, part) = self.parts.recv().await?;
            if due > kernel::elapsed() {
                sleep(due - kernel::elapsed()).await;
            }
            Some(part)
        };
        let broken = || Status::from_error(io::Error::from(io::ErrorKind::ConnectionReset).into());
        self.forth.carry(arrival).await.flatten().ok_or_else(broken)
    }

    fn into_body(self) -> Body {
        let frames = stream::try_unfold(self, |mut outlet| async move {
            let Part::Frame(frame) = outlet.next().await? else { return Ok::<_, Status>(None) };
            Ok(Some((frame, outlet)))
        });
        Body::new(StreamBody::new(frames))
    }
}
