//! Structured logs on standard error.

use tracing::Level;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, env = "MESHPATH_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    /// How to write each message
    #[arg(long, global = true, env = "MESHPATH_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Options {
    pub fn install(&self) {
        let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(self.log_level);
        match self.log_format {
            Format::Text => logs.with_target(false).init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
    }
}
