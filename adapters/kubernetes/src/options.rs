//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use aliquot_client::Home;
use lexopt::{Arg, ValueExt};

pub const HELP: &str = "\
Shares this node's GPUs with Kubernetes pods, through the Aliquot daemon.

Usage: aliquot-dra --node NAME [OPTIONS]

  --node NAME             This node's name in Kubernetes
  --default-queue QUEUE   The queue for namespaces with no gpu.aliquot/queue annotation
                          [default: they are refused]
  --device-cdi-kind KIND  Also give each container the CDI device KIND=ID, such as nvidia.com/gpu,
                          which holds the GPU's device nodes and libraries
  --home DIR              The daemon's home [default: /var/lib/aliquot]
  --kubelet-dir DIR       The kubelet's root, at the same path as on the node
                          [default: /var/lib/kubelet]
  --cdi-dir DIR           Where the runtime reads CDI files [default: /var/run/cdi]
  --cgroup-dir DIR        Where the node's /sys/fs/cgroup is mounted [default: /sys/fs/cgroup]
  -h, --help              Print this help
";

#[derive(Debug)]
pub struct Options {
    pub node: String,
    pub default_queue: Option<String>,
    pub device_cdi_kind: Option<String>,
    pub home: Home,
    pub kubelet_dir: PathBuf,
    pub cdi_dir: PathBuf,
    pub cgroup_dir: PathBuf,
}

impl Options {
    /// `None` asks for the help.
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, lexopt::Error> {
        let mut options = Self {
            node: String::new(),
            default_queue: None,
            device_cdi_kind: None,
            home: Home::at(Home::SYSTEM),
            kubelet_dir: "/var/lib/kubelet".into(),
            cdi_dir: "/var/run/cdi".into(),
            cgroup_dir: crate::cgroup::NODE_ROOT.into(),
        };
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Long("node") => options.node = parser.value()?.string()?,
                Arg::Long("default-queue") => {
                    options.default_queue = Some(parser.value()?.string()?);
                }
                Arg::Long("device-cdi-kind") => {
                    options.device_cdi_kind = Some(parser.value()?.string()?);
                }
                Arg::Long("home") => options.home = Home::at(parser.value()?),
                Arg::Long("kubelet-dir") => options.kubelet_dir = parser.value()?.into(),
                Arg::Long("cdi-dir") => options.cdi_dir = parser.value()?.into(),
                Arg::Long("cgroup-dir") => options.cgroup_dir = parser.value()?.into(),
                Arg::Long("help") | Arg::Short('h') => return Ok(None),
                _ => return Err(argument.unexpected()),
            }
        }
        if options.node.is_empty() {
            return Err("--node NAME is required".into());
        }
        Ok(Some(options))
    }
}
