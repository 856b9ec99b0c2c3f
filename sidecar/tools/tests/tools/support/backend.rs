//! A scripted HTTP server on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

/// A request as the back end received it.
#[derive(Debug, Clone)]
pub struct Received {
    /// How many came before it.
    pub number: usize,
    pub method: Method,
    pub uri: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The texts that an embedding server is asked for.
    pub fn texts(&self) -> Vec<String> {
        serde_json::from_value(self.json()["input"].take()).unwrap()
    }

    /// An embedding server's reply, with two dimensions.
    pub fn embeddings(&self) -> axum::Json<Value> {
        let data: Vec<_> = self
            .texts()
            .iter()
            .map(|text| json!({"embedding": [1, text.len()]}))
            .collect();
        axum::Json(json!({"data": data}))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or_default(|value| value.to_str().unwrap())
    }
}

pub struct Backend {
    pub url: String,
    requests: Arc<Mutex<Vec<Received>>>,
}

impl Backend {
    pub async fn start<F, R>(script: impl Fn(Received) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = R> + Send,
        R: IntoResponse,
    {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let handler = move |method, uri: Uri, headers, body: String| {
            let mut log = log.lock();
            let request = Received {
                number: log.len(),
                method,
                uri: uri.to_string(),
                headers,
                body,
            };
            log.push(request.clone());
            let script = script.clone();
            async move { script(request).await.into_response() }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        Self { url, requests }
    }

    /// Answers every request with its number.
    pub async fn counting() -> Self {
        Self::start(async |request| axum::Json(request.number)).await
    }

    pub fn requests(&self) -> Vec<Received> {
        self.requests.lock().clone()
    }

    pub fn last(&self) -> Received {
        self.requests.lock().last().cloned().expect("a request")
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    pub fn count_of(&self, method: Method) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.method == method)
            .count()
    }
}

/// A port that refuses connections for as long as the socket is held.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
