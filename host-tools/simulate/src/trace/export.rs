//! Writes a trace as our own CSV, for a spreadsheet or for a later replay.

use std::io;

use aliquot_config::format_power;
use aliquot_core::Amount;

use super::{Job, Name, Trace};

const HEADER: [&str; 15] = [
    "job",
    "queue",
    "user",
    "submit",
    "duration",
    "gpu",
    "gpu-mem",
    "count",
    "partition",
    "cpu",
    "mem",
    "priority",
    "time",
    "service",
    "power",
];

/// A spreadsheet runs text that starts with one of these as a formula, unless an apostrophe leads.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn is_formula(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// `text` as a cell that a spreadsheet does not run as a formula.
pub fn guarded(text: &str) -> String {
    if is_formula(text) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}

/// Drops the apostrophe that keeps a spreadsheet from taking text for a formula.
pub(super) fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'')
        .filter(|rest| is_formula(rest))
        .unwrap_or(text)
}

impl Trace {
    /// Writes the jobs as CSV that [`Trace::parse`] reads back.
    pub fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(HEADER)?;
        self.jobs
            .iter()
            .try_for_each(|job| csv.write_record(self.cells(job)))?;
        csv.flush()
    }

    fn cells(&self, job: &Job) -> [String; HEADER.len()] {
        let name = |name: Option<Name>| {
            name.map(|name| guarded(self.name(name)))
                .unwrap_or_default()
        };
        // Three places could be read as a group of thousands, so there are four.
        let thousandths = |value: u64| format!("{}.{:03}0", value / 1000, value % 1000);
        let size = |mib: u32| {
            if mib == 0 {
                String::new()
            } else {
                format!("{mib}MiB")
            }
        };
        [
            guarded(&job.name),
            name(job.queue),
            name(job.user),
            thousandths(job.submit_ms),
            thousandths(job.duration_ms),
            // A spreadsheet would take 1/3 for a date. Fifteen places read back as the same units.
            job.gpu
                .map(|gpu| format!("{:.15}", f64::from(gpu.0) / f64::from(Amount::ONE.0)))
                .unwrap_or_default(),
            size(job.gpu_mem_mib.unwrap_or(0)),
            job.count.map(|count| count.to_string()).unwrap_or_default(),
            name(job.partition),
            thousandths(job.cpu_milli.into()),
            size(job.mem_mib),
            job.priority.to_string(),
            job.time_ms.map(thousandths).unwrap_or_default(),
            job.service.to_string(),
            match job.power_mw {
                0 => String::new(),
                mw => format_power(mw),
            },
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn export(trace: &Trace) -> String {
        let mut bytes = Vec::new();
        trace.write_csv(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn an_export_reads_back_as_the_same_jobs() {
        let trace = Trace::parse(
            "job,queue,user,submit,duration,gpu,gpu-mem,count,partition,cpu,mem,priority,time,service,power\n\
             \"a, b\",vision,ann,0,1.5,1/3,8GiB,2,large,0.25,1GiB,-2,1h,false,40.125W\n\
             c,,,90,2d,1/353,,,,,,,,true,\n",
        )
        .unwrap();
        assert_eq!(Trace::parse(&export(&trace)), Ok(trace));
    }

    #[test]
    fn users_text_is_never_a_formula() {
        let trace = Trace::parse("job,user,submit,duration\n=1+1,@ann,0,1\n''-x,+1,0,1\n").unwrap();
        let text = export(&trace);
        assert!(
            text.contains("\n'=1+1,,'@ann,") && text.contains("\n''-x,,'+1,"),
            "{text}"
        );
        assert_eq!(Trace::parse(&text), Ok(trace));
    }
}
