//! JSON over HTTPS to the API server, as the pod's service account.

use std::fs;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A Prepare makes two calls, and the kubelet gives it 45 s.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const WATCH_TIME: Duration = Duration::from_secs(300);

/// The API server said no.
#[derive(Debug)]
pub struct Refused {
    pub status: StatusCode,
    message: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the API server says {}: {}", self.status, self.message)
    }
}

impl std::error::Error for Refused {}

/// Turns a refusal with one of `statuses` into `None`.
pub fn unless<T>(statuses: &[StatusCode], result: Result<T>) -> Result<Option<T>> {
    let expected = |refused: &Refused| statuses.contains(&refused.status);
    match result {
        Err(error) if error.downcast_ref().is_some_and(expected) => Ok(None),
        result => result.map(Some),
    }
}

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    server: String,
}

impl Api {
    pub fn from_pod() -> Result<Self> {
        let variable = |name| {
            std::env::var(name).with_context(|| {
                format!("{name} is not set; run the driver in a pod, as its DaemonSet does")
            })
        };
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let server = match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        };
        let pem = account_file("ca.crt")?;
        let roots = parse_pem(pem.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds in seconds where AWS-LC takes minutes"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(crypto);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            .user_agent(concat!("aliquot-dra/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: config.build().into(),
            server,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let mut response = self.request(Method::GET, path, "", CALL_TIMEOUT)?;
        serde_json::from_slice(&response.body_mut().read_to_vec()?)
            .with_context(|| format!("cannot understand {path}"))
    }

    /// Creates, patches or deletes.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let mut response = self.request(method, path, &body.to_string(), CALL_TIMEOUT)?;
        // Reading the reply lets the connection be used again.
        response.body_mut().read_to_vec()?;
        Ok(())
    }

    /// Calls `changed` for each object of a list and each later change, for a few minutes.
    pub fn watch(&self, list: &str, mut changed: impl FnMut()) -> Result<()> {
        let path = format!("{list}&watch=true&timeoutSeconds={}", WATCH_TIME.as_secs());
        let response = self.request(Method::GET, &path, "", WATCH_TIME + CALL_TIMEOUT)?;
        for line in BufReader::new(response.into_body().into_reader()).lines() {
            line?;
            changed();
        }
        Ok(())
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        body: &str,
        timeout: Duration,
    ) -> Result<Response<Body>> {
        let content_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        // The kubelet replaces the token about once an hour.
        let token = account_file("token")?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("authorization", format!("Bearer {}", token.trim()))
            .header("content-type", content_type)
            .body(body)?;
        let request = self.agent.configure_request(request);
        let response = self
            .agent
            .run(request.timeout_global(Some(timeout)).build());
        let mut response =
            response.with_context(|| format!("cannot reach the API server at {}", self.server))?;

        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let text = response.body_mut().read_to_string()?;
        let details: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = details["message"].as_str().unwrap_or(&text).into();
        Err(Refused { status, message }.into())
    }
}

fn account_file(name: &str) -> Result<String> {
    fs::read_to_string(format!("{ACCOUNT}/{name}"))
        .with_context(|| format!("cannot read {ACCOUNT}/{name}; the pod needs a service account"))
}
