//! One HTTP request over tailscaled's Unix socket, with the reply as a blocking stream.

use std::{
    io::{self, Read},
    path::Path,
    time::Duration,
};

use http_body_util::{BodyExt, Empty};
use hyper::{
    Method, Request,
    body::{Buf, Bytes, Incoming},
    header,
};
use hyper_util::rt::TokioIo;
use tokio::{net::UnixStream, runtime::Runtime, time::timeout};

pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Reply {
    body: Incoming,
    chunk: Bytes,
    /// How long a read may wait.
    pub patience: Duration,
    runtime: Runtime,
}

pub fn call(socket: &Path, method: Method, path: &str) -> io::Result<Reply> {
    let request = Request::builder().method(method).uri(format!("/localapi/v0/{path}"));
    let request = request.header(header::HOST, "local-tailscaled.sock").body(Empty::<Bytes>::new());
    let exchange = async {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let response = runtime.block_on(async { timeout(PATIENCE, exchange).await })??;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    Ok(Reply { body: response.into_body(), chunk: Bytes::new(), patience: PATIENCE, runtime })
}

impl Read for Reply {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = self.runtime.block_on(async { timeout(self.patience, self.body.frame()).await })?;
            let Some(frame) = next else { return Ok(0) };
            self.chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
