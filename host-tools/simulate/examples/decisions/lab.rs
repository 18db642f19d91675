//! A busy lab: a small box that is asked for much of what it has, day in and day out.

use aliquot_core::Amount;
use aliquot_simulate::{Job, Trace};

pub const DEVICES: u32 = 8;
const JOBS: usize = 20_000;
const LONGEST_MS: u64 = 3 * 24 * 3_600_000;

/// Jobs drawn from `source` and cut to three days, which arrive at random in one queue and ask for
/// `load` of the box. None gives a time.
pub fn trace(source: &Trace, load: f64, seed: u64) -> Trace {
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |_| {
        let job = source.jobs[random.usize(..source.jobs.len())].clone();
        let duration_ms = job.duration_ms.clamp(1_000, LONGEST_MS);
        Job {
            duration_ms,
            queue: None,
            ..job
        }
    };
    let mut jobs: Vec<Job> = (0..JOBS).map(draw).collect();

    let gpu_ms = |job: &Job| {
        let gpu = f64::from(job.gpu.unwrap_or(Amount::ONE).0) / f64::from(Amount::ONE.0);
        gpu * f64::from(job.count.unwrap_or(1)) * job.duration_ms as f64
    };
    let mean_gpu_ms = jobs.iter().map(gpu_ms).sum::<f64>() / JOBS as f64;
    let mean_gap_ms = mean_gpu_ms / (f64::from(DEVICES) * load);
    let mut now_ms = 0.0;
    for job in &mut jobs {
        now_ms -= mean_gap_ms * libm::log(1.0 - random.f64());
        job.submit_ms = now_ms as u64;
    }
    let mut trace = Trace::default();
    trace.jobs = jobs;
    trace
}
