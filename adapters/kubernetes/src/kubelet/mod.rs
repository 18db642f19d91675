//! The kubelet's side: registration, and the two DRA calls, which go to the driver's thread.

mod grpc;
mod http2;
mod messages;

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result};
use prost::Message as _;
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use self::grpc::Status;
pub use self::messages::Device;
use self::messages::{
    Claim, Claims, PluginInfo, PrepareResponse, Prepared, RegistrationStatus, UnprepareResponse,
    Unprepared,
};
use crate::DRIVER;
use crate::cluster::ClaimId;
use crate::driver::Message;

/// Serves the kubelet until SIGTERM.
pub fn serve(kubelet_dir: &Path, inbox: Sender<Message>) -> Result<()> {
    let endpoint = kubelet_dir.join(format!("plugins/{DRIVER}/dra.sock"));
    let registration = kubelet_dir.join(format!("plugins_registry/{DRIVER}-reg.sock"));
    let plugin = Plugin {
        endpoint: endpoint.to_string_lossy().into(),
        inbox,
    };
    let mut signals = Signals::new([SIGTERM])?;
    // The kubelet calls as soon as the registration socket appears, so that comes last.
    for socket in [&endpoint, &registration] {
        let (listener, plugin) = (listen(socket)?, plugin.clone());
        thread::spawn(move || grpc::serve(&listener, &plugin));
    }
    signals.forever().next();
    Ok(fs::remove_file(&registration)?)
}

fn listen(socket: &Path) -> Result<UnixListener> {
    // A driver that was killed leaves its socket. Any other trouble shows when binding.
    let _ = fs::remove_file(socket);
    UnixListener::bind(socket).with_context(|| {
        let socket = socket.display();
        format!("cannot listen at {socket}; mount its folder from the node, or set --kubelet-dir")
    })
}

#[derive(Clone)]
struct Plugin {
    endpoint: String,
    inbox: Sender<Message>,
}

impl grpc::Service for Plugin {
    fn call(&self, path: &str, request: &[u8]) -> Result<Vec<u8>, Status> {
        let malformed = |_| Status::InvalidArgument;
        match path {
            "/pluginregistration.Registration/GetInfo" => Ok(self.info().encode_to_vec()),
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                let status = RegistrationStatus::decode(request).map_err(malformed)?;
                match status.plugin_registered {
                    true => eprintln!("registered with the kubelet"),
                    false => eprintln!("warning: the kubelet refused the driver: {}", status.error),
                }
                Ok(Vec::new())
            }
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources" => {
                let claims = Claims::decode(request).map_err(malformed)?;
                Ok(self.prepare(claims).encode_to_vec())
            }
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources" => {
                let claims = Claims::decode(request).map_err(malformed)?;
                Ok(self.unprepare(claims).encode_to_vec())
            }
            _ => Err(Status::Unimplemented),
        }
    }
}

impl Plugin {
    fn info(&self) -> PluginInfo {
        PluginInfo {
            kind: "DRAPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["v1.DRAPlugin".into()],
        }
    }

    fn prepare(&self, request: Claims) -> PrepareResponse {
        let mut response = PrepareResponse::default();
        for claim in request.claims {
            let (devices, error) = self.ask(&claim, Message::Prepare);
            response
                .by_claim_uid
                .insert(claim.uid, Prepared { devices, error });
        }
        response
    }

    fn unprepare(&self, request: Claims) -> UnprepareResponse {
        let mut response = UnprepareResponse::default();
        for claim in request.claims {
            let ((), error) = self.ask(&claim, Message::Unprepare);
            response
                .by_claim_uid
                .insert(claim.uid, Unprepared { error });
        }
        response
    }

    /// The driver's answer as the kubelet wants it: a value, and an error that is empty if none.
    fn ask<T: Default>(
        &self,
        claim: &Claim,
        message: fn(ClaimId, Sender<Result<T>>) -> Message,
    ) -> (T, String) {
        let answer = || {
            let id = ClaimId::parse(&format!("{}/{}", claim.namespace, claim.name), &claim.uid);
            let id = id.context("the claim's name is malformed")?;
            let (reply, answer) = mpsc::channel();
            let _ = self.inbox.send(message(id, reply));
            answer.recv()?
        };
        match answer() {
            Ok(value) => (value, String::new()),
            Err(error) => (T::default(), format!("Aliquot: {error:#}")),
        }
    }
}
