//! The released Kubernetes driver's side of the socket, with no cluster. It makes each call that
//! the driver makes, through the driver's own `daemon.rs`, and prints what the driver would act on.

#[allow(dead_code)]
mod cluster;
mod daemon;

use std::time::Duration;

use aliquot_client::{Acquire, Adopt, Client, Error, Home, Lease, Notice, Subscribe};
use anyhow::{Context, Result};

use cluster::ClaimId;
use daemon::{Daemon, claim_of};

fn prepare(daemon: &Daemon, name: &str, queue: &str, gpu: &str) -> Result<Lease> {
    let claim = ClaimId::parse(&format!("team/{name}"), name).context("a claim")?;
    let demand = Acquire {
        gpu: Some(gpu.into()),
        count: Some(1),
        devices: vec!["gpu0".into()],
        ..Acquire::default()
    };
    daemon.acquire(&claim, queue.into(), demand)
}

fn show(step: &str, daemon: &Daemon) -> Result<()> {
    let status = daemon.status()?;
    println!("{step}:");
    for device in &status.devices {
        println!("  {} {:?} {}", device.id, device.state, device.gpu_free);
    }
    for lease in &status.leases {
        let Lease {
            state,
            ending,
            devices,
            env,
            user,
            ..
        } = lease;
        let (claim, has_reason) = (claim_of(lease), lease.reason.is_some());
        let visible = env.get("CUDA_VISIBLE_DEVICES");
        println!("  {claim:?} {user} {state:?} {ending:?} {devices:?} {visible:?} {has_reason}");
    }
    Ok(())
}

/// Waits for the notice that would wake the driver for this lease.
fn woken_for(watch: &mut Client, lease: &Lease) -> Result<()> {
    loop {
        let notice = watch.next_notice(Some(Duration::from_secs(90)))?;
        if let Notice::Event(event) = notice.context("no event came")?
            && event
                .lease
                .is_some_and(|it| claim_of(&it) == claim_of(lease) && !it.devices.is_empty())
        {
            return Ok(());
        }
    }
}

fn main() -> Result<()> {
    let daemon = Daemon(Home::find()?);
    let mut watch = Client::connect(&daemon.0)?;
    watch.call(Subscribe {
        events: true,
        ..Subscribe::default()
    })?;

    let borrower = prepare(&daemon, "borrower", "batch", "1")?;
    let again = prepare(&daemon, "borrower", "batch", "1")?;
    println!(
        "a repeat gives the same lease: {}",
        again.lease == borrower.lease
    );
    println!("its variables: {:?}", again.env.get("CUDA_VISIBLE_DEVICES"));
    // With no pod there is no cgroup. A refusal that names it shows that the call was understood.
    let cgroup = Some("/sys/fs/cgroup/no-such-pod".into());
    let lease = borrower.lease;
    let adopted = daemon.call(Adopt {
        lease,
        cgroup,
        watch_only: true,
        ..Adopt::default()
    });
    let refusal = adopted.err().context("a missing cgroup was adopted")?;
    anyhow::ensure!(refusal.to_string().contains("no-such-pod"), refusal);
    println!("adopt: {:?}", code(refusal));
    show("granted", &daemon)?;

    let owner = prepare(&daemon, "owner", "vision", "1/2")?;
    show("preempted", &daemon)?;
    daemon.release(borrower.lease)?;
    woken_for(&mut watch, &owner)?;
    show("evicted", &daemon)?;

    let refused = prepare(&daemon, "lost", "nowhere", "1");
    println!("an unknown queue: {:?}", refused.map(drop).map_err(code));
    daemon.release(owner.lease)?;
    show("released", &daemon)
}

fn code(error: anyhow::Error) -> Option<aliquot_client::Code> {
    error.downcast_ref::<Error>().map(|error| error.code)
}
