//! `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{Response, StatusCode, body::Bytes, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use crate::metrics::{self, Sample};

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Serve /metrics, /healthz and /readyz on this address [default: serve nothing]
    #[arg(long, env = "MESHPATH_METRICS_IP", value_name = "IP")]
    metrics_ip: Option<IpAddr>,
    /// The port to serve them on
    #[arg(long, env = "MESHPATH_METRICS_PORT", value_name = "PORT", default_value = "9587")]
    metrics_port: u16,
}

/// What a program says about itself.
pub trait Vitals: Send + Sync + 'static {
    /// False when only a restart would help.
    fn is_live(&self) -> bool;
    fn is_ready(&self) -> bool;
    fn samples(&self) -> Vec<Sample>;
}

impl Options {
    /// Serves in the background. A port that is taken is retried, and never stops the program's real work.
    pub fn serve(&self, vitals: Arc<dyn Vitals>) {
        let Some(address) = self.metrics_ip.map(|ip| (ip, self.metrics_port)) else { return };
        tokio::spawn(async move {
            loop {
                let Err(error) = listen(address, &vitals).await;
                tracing::error!(%error, "cannot serve metrics on {}", std::net::SocketAddr::from(address));
                tokio::time::sleep(CONNECTION_TIMEOUT).await;
            }
        });
    }
}

async fn listen(address: (IpAddr, u16), vitals: &Arc<dyn Vitals>) -> io::Result<Infallible> {
    let listener = TcpListener::bind(address).await?;
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await;
        let (stream, _) = listener.accept().await?;
        let vitals = vitals.clone();
        let service = service_fn(move |request| std::future::ready(respond(request.uri().path(), &*vitals)));
        tokio::spawn(async move {
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(slot);
        });
    }
}

fn respond(path: &str, vitals: &dyn Vitals) -> hyper::http::Result<Response<Full<Bytes>>> {
    let verdict =
        |well| if well { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, "no\n".into()) };
    let (status, body): (_, String) = match path {
        "/healthz" => verdict(vitals.is_live()),
        "/readyz" => verdict(vitals.is_ready()),
        "/metrics" => metrics::render(vitals.samples()).map_or_else(|_| verdict(false), |text| (StatusCode::OK, text)),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; version=0.0.4").body(body.into())
}
