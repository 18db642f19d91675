//! `sinfo`

use std::ffi::OsString;
use std::rc::Rc;

use super::columns::{Field, Format};
use super::site::{self, Site};
use super::units::short_clock;
use super::{connect, parse};
use crate::{Failure, output};

/// List Aliquot's queues, as the partitions of one node
#[derive(Debug, clap::Args)]
struct Args {
    /// These queues
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    partition: Vec<String>,
    /// The columns, such as "%P %G"
    #[arg(short = 'o', long, allow_hyphen_values = true)]
    format: Option<String>,
    /// The columns, such as Partition,Gres
    #[arg(short = 'O', long = "Format", value_name = "LIST")]
    long_format: Option<String>,
    /// The node first
    #[arg(short = 'N', long = "Node")]
    node: bool,
    /// Count the node in place of naming its state
    #[arg(short, long)]
    summarize: bool,
    /// With its cores, memory and GPUs
    #[arg(short, long)]
    long: bool,
    /// No titles
    #[arg(short = 'h', long)]
    noheader: bool,
    /// There is only one node to tell apart
    #[arg(short, long)]
    exact: bool,
    /// No queue is hidden
    #[arg(short, long)]
    all: bool,
}

struct Partition {
    site: Rc<Site>,
    name: String,
}

impl Partition {
    fn starred(&self) -> String {
        let star = if self.site.default.as_ref() == Some(&self.name) {
            "*"
        } else {
            ""
        };
        format!("{}{star}", self.name)
    }

    fn cpus(&self) -> String {
        let (used, all) = self.site.cpus();
        format!("{used}/{}/0/{all}", all - used)
    }

    fn nodes(&self) -> String {
        match self.site.state().0 {
            "idle" => "0/1/0/1",
            "mix" | "alloc" => "1/0/0/1",
            _ => "0/0/1/1",
        }
        .into()
    }
}

#[rustfmt::skip]
static FIELDS: [Field<Partition>; 15] = [
    ('P', "Partition", "PARTITION", Partition::starred),
    ('R', "PartitionName", "PARTITION", |it| it.name.clone()),
    ('a', "Available", "AVAIL", |_| "up".into()),
    ('l', "Time", "TIMELIMIT", |it| it.site.max_time(&it.name).map_or("infinite".into(), short_clock)),
    ('D', "Nodes", "NODES", |_| "1".into()),
    ('F', "NodeAIOT", "NODES(A/I/O/T)", Partition::nodes),
    ('t', "StateCompact", "STATE", |it| it.site.state().0.into()),
    ('T', "StateLong", "STATE", |it| it.site.state().1.into()),
    ('N', "NodeList", "NODELIST", |_| site::host()),
    ('n', "NodeHost", "HOSTNAMES", |_| site::host()),
    ('c', "CPUs", "CPUS", |it| it.site.cpus().1.to_string()),
    ('C', "CPUsState", "CPUS(A/I/O/T)", Partition::cpus),
    ('m', "Memory", "MEMORY", |it| it.site.mem_mib().to_string()),
    ('G', "Gres", "GRES", |it| it.site.gres()),
    ('f', "Features", "AVAIL_FEATURES", |_| "(null)".into()),
];

pub fn run(words: Vec<OsString>) -> Result<u8, Failure> {
    let args: Args = parse(&words, 1)?;
    let site = Rc::new(Site::read(&mut connect()?)?);
    let names = site
        .queues
        .iter()
        .filter(|it| args.partition.is_empty() || args.partition.contains(it));
    let partitions = Vec::from_iter(names.map(|name| Partition {
        site: site.clone(),
        name: name.clone(),
    }));
    let width = partitions
        .iter()
        .map(|it| it.starred().len())
        .fold("PARTITION".len(), usize::max);
    let usual = match (args.node, args.summarize, args.long) {
        (true, ..) => format!(
            "%{}N %.6D %.{width}P %6t",
            site::host().len().max("NODELIST".len())
        ),
        (_, true, _) => format!("%{width}P %.5a %.10l %.16F %N"),
        (.., true) => format!("%{width}P %.5a %.10l %.6D %.11T %.4c %.8m %.8G %N"),
        _ => format!("%{width}P %.5a %.10l %.6D %.6t %N"),
    };
    let short = args
        .format
        .or_else(|| std::env::var("SINFO_FORMAT").ok())
        .unwrap_or(usual);
    let format = Format::parse(&FIELDS, &short, args.long_format.as_deref())?;
    let mut lines = Vec::from_iter((!args.noheader).then(|| format.header()));
    lines.extend(partitions.iter().map(|it| format.row(it)));
    // Columns that say nothing of a partition describe the node once.
    lines.dedup();
    output::bytes(lines.concat().as_bytes()).map(|()| 0)
}
