//! Turns away a caller with no certificate before any of its message is read, unless it comes to join.

use std::task::{Context, Poll};

use futures_util::future::{self, Either, Ready};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tower::{Layer, Service};

const JOIN: &str = "/berth.Hosts/Join";

pub(crate) fn no_certificate() -> Status {
    Status::unauthenticated("the caller showed no berth certificate")
}

/// With no service inside, the layer that makes one.
#[derive(Clone)]
pub struct Gate<S = ()>(pub(crate) S);

impl<S> Layer<S> for Gate {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate(inner)
    }
}

impl<S: Service<Request<Body>, Response = Response<Body>>> Service<Request<Body>> for Gate<S> {
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let connection = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
        if connection.is_some_and(|tls| tls.peer_certs().is_some()) || request.uri().path() == JOIN {
            Either::Left(self.0.call(request))
        } else {
            Either::Right(future::ok(no_certificate().into_http()))
        }
    }
}
