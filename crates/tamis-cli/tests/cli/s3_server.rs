//! An S3 server on loopback, inside the test's process, that can be told to misbehave.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use s3s::{S3Error, S3ErrorCode, S3Result};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

pub const SECRET: &str = "made-up-secret-for-tests";
const KEY: &str = "tamis";

#[derive(Clone, Copy)]
pub enum Fault {
    Busy,
    Silent,
    Denied,
}

/// The next requests of one operation fail, after some have passed.
#[derive(Clone, Copy)]
pub struct Trouble {
    pub operation: &'static str,
    pub fault: Fault,
    pub after: usize,
    pub times: usize,
}

#[derive(Default)]
pub struct Watch {
    pub trouble: Mutex<Option<Trouble>>,
    pub reads: AtomicUsize,
    waiting: AtomicUsize,
    pub most_at_once: AtomicUsize,
}

struct Gate(Arc<Watch>);

#[async_trait::async_trait]
impl S3Access for Gate {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result<()> {
        let watch = &self.0;
        let operation = request.s3_op().name();
        if operation == "GetObject" {
            watch.reads.fetch_add(1, SeqCst);
            watch.most_at_once.fetch_max(watch.waiting.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(5)).await;
            watch.waiting.fetch_sub(1, SeqCst);
        }
        let fault = match &mut *watch.trouble.lock().unwrap() {
            Some(fault) if fault.operation == operation && fault.after > 0 => {
                fault.after -= 1;
                None
            }
            Some(fault) if fault.operation == operation && fault.times > 0 => {
                fault.times -= 1;
                Some(fault.fault)
            }
            _ => None,
        };
        match fault {
            None => Ok(()),
            Some(Fault::Busy) => Err(S3Error::new(S3ErrorCode::SlowDown)),
            Some(Fault::Silent) => std::future::pending().await,
            Some(Fault::Denied) => Err(S3Error::with_message(S3ErrorCode::AccessDenied, SECRET)),
        }
    }
}

/// It has one bucket, `books`.
pub struct Server {
    _runtime: Runtime,
    _root: TempDir,
    endpoint: String,
    pub watch: Arc<Watch>,
}

impl Server {
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("books")).unwrap();
        let watch = Arc::<Watch>::default();
        let files = s3s_fs::FileSystem::new(&root).unwrap();
        let mut service = S3ServiceBuilder::new(files);
        service.set_auth(SimpleAuth::from_single(KEY, SECRET));
        service.set_access(Gate(Arc::clone(&watch)));
        let service = service.build();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let http = Builder::new(TokioExecutor::new());
                tokio::spawn(
                    http.serve_connection(TokioIo::new(socket), service.clone()).into_owned(),
                );
            }
        });
        Self { _runtime: runtime, _root: root, endpoint, watch }
    }

    /// Has commands use the server on `$TAMIS_TEST_S3_PORT` instead, if that is set.
    pub fn or_another(mut self) -> Self {
        if let Ok(port) = std::env::var("TAMIS_TEST_S3_PORT") {
            self.endpoint = format!("http://127.0.0.1:{}", port.parse::<u16>().unwrap());
        }
        self
    }

    pub fn point(&self, command: &mut Command) {
        command.env("AWS_ENDPOINT_URL", &self.endpoint);
        command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
    }
}
