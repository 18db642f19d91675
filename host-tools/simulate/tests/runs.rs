//! Small simulations whose figures can be worked out by hand.

use aliquot_config::{Settings, compile};
use aliquot_simulate::{Run, Trace, html_report, simulate, text_report};

fn run(devices: u32, queues: &str, trace: &str) -> Run {
    let toml =
        format!("{queues}\n[[device]]\nid = 'gpu{{n}}'\ncount = {devices}\ngpu-mem = '24GiB'");
    let compiled = compile(&Settings::parse(&toml).unwrap(), &[], None, &[]).unwrap();
    simulate(
        &Trace::parse(trace).unwrap(),
        &compiled,
        "test.toml",
        |_| {},
    )
    .unwrap()
}

#[test]
fn the_fourth_third_waits_for_the_first() {
    let run = run(
        1,
        "",
        &format!("submit,duration,gpu\n{}", "0,100,1/3\n".repeat(4)),
    );
    let queue = &run.queues[0];
    assert_eq!((run.jobs, run.finished, run.span_s), (4, 4, 200.0));
    assert!((run.gpu_utilisation - 2.0 / 3.0).abs() < 1e-12);
    assert_eq!(
        [queue.wait_median_s, queue.wait_p95_s, queue.wait_worst_s],
        [Some(0.0), Some(100.0), Some(100.0)]
    );
    assert_eq!(queue.below_guarantee_s, 0.0);
}

#[test]
fn a_power_budget_holds_jobs_back_unless_they_state_less() {
    let toml = "[power]\nbudget = '700W'\n[[device]]\nid = 'gpu{n}'\ncount = 4\npower = '300W'";
    let compiled = compile(&Settings::parse(toml).unwrap(), &[], None, &[]).unwrap();
    let run = |power: &str| {
        let jobs = format!("0,100,1,{power}\n").repeat(4);
        let trace = Trace::parse(&format!("submit,duration,gpu,power\n{jobs}0,1,3,\n")).unwrap();
        simulate(&trace, &compiled, "test.toml", |_| {}).unwrap()
    };
    let (by_share, stated) = (run(""), run("175W"));
    assert_eq!(
        (by_share.span_s, by_share.peak_power_w),
        (200.0, Some(600.0))
    );
    assert_eq!((stated.span_s, stated.peak_power_w), (100.0, Some(700.0)));
    assert!(stated.never_ran[0].reason.contains("power budget of 700W"));
}

const BORROWER: &str = "queue,submit,duration\nbatch,0,1000\nbatch,0,1000\nvision,100,50";

#[test]
fn a_lender_is_below_its_guarantee_until_the_borrower_ends() {
    let run = run(
        2,
        "queue = [{ name = 'vision' }, { name = 'batch' }]",
        BORROWER,
    );
    assert_eq!(
        (run.queues[0].below_guarantee_s, run.preemptions, run.span_s),
        (900.0, 0, 1050.0)
    );
}

#[test]
fn a_preempted_job_uses_its_grace_and_starts_again() {
    let run = run(
        2,
        "queue = [{ name = 'vision' }, { name = 'batch', preemptible = true }]",
        BORROWER,
    );
    assert_eq!(
        (run.queues[0].wait_worst_s, run.queues[1].wait_worst_s),
        (Some(10.0), Some(50.0))
    );
    assert_eq!((run.finished, run.preemptions, run.span_s), (3, 1, 1160.0));
    assert!((run.gpu_lost - 110.0 / 2320.0).abs() < 1e-12);
}

#[test]
fn a_job_past_its_time_is_stopped() {
    let run = run(1, "", "submit,duration,time\n0,1h,1m");
    assert_eq!((run.finished, run.out_of_time, run.span_s), (0, 1, 70.0));
}

#[test]
fn jobs_that_could_never_run_are_listed_and_hold_nobody_up() {
    let queues = "queue = [{ name = 'vision', limit = '50%' }]";
    let run = run(
        2,
        queues,
        "queue,submit,duration,gpu\nvision,0,5,2\nvisoin,0,5,1\nVISION,0,5,1\nvision,0,5,3",
    );
    assert_eq!((run.finished, run.span_s), (1, 5.0));
    let report = text_report(&[run]);
    for part in [
        "line 2: it needs more gpu than vision's limit of 1",
        "line 3: there is no queue \"visoin\"; did you mean",
        "line 5: it needs more devices",
    ] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn more_jobs_users_and_queues_than_the_tables_hold_all_finish() {
    let jobs: String = (0..700)
        .map(|n| format!("u{},0,10,1/2\n", n % 100))
        .collect();
    for queues in ["", "default-queue = '{user}'\nqueue = [{ name = '*' }]"] {
        let run = run(1, queues, &format!("user,submit,duration,gpu\n{jobs}"));
        assert_eq!(run.finished, 700);
        assert!(run.warnings[0].contains("a table was full"));
    }
}

#[test]
fn text_from_files_stays_text_in_both_reports() {
    let name = "<script>alert(1)</script>\u{1b}[2J";
    let mut run = run(
        1,
        "",
        &format!("job,submit,duration,gpu\n{name},0,5,2\nok,0,5,1"),
    );
    (run.config, run.queues[0].name) = (name.into(), name.into());
    let runs = [run.clone(), run];
    let page = html_report(name, &[name.into()], &runs);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("NaN"));
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(!text_report(&runs).contains('\u{1b}'));
}
