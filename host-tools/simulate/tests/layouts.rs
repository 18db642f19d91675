//! Other schedulers' traces. Each sample is made up, in the layout of the real thing.

use aliquot_config::{Settings, compile, text};
use aliquot_simulate::{Rename, Run, Trace, TraceError, simulate};

fn parse(text: &str, columns: &str) -> Result<Trace, TraceError> {
    let renames = columns.split_whitespace().map(|it| it.parse().unwrap());
    Trace::parse_with(text, &renames.collect::<Vec<Rename>>())
}

fn exported(trace: &Trace) -> String {
    let mut bytes = Vec::new();
    trace.write_csv(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// `theirs` has the jobs of `ours` and these notes, however it was saved.
#[track_caller]
fn assert_reads(theirs: &str, columns: &str, ours: &str, notes: &[&str]) {
    let trace = parse(theirs, columns).unwrap();
    assert_eq!(exported(&trace), exported(&Trace::parse(ours).unwrap()));
    assert_eq!(trace.notes.len(), notes.len(), "{:#?}", trace.notes);
    for (note, part) in trace.notes.iter().zip(notes) {
        assert!(note.contains(part), "{part:?} is not in {note:?}");
    }
    let saved = format!("\u{FEFF}{}", theirs.replace('\n', "\r\n"));
    let saved: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(&text::decode(&saved).unwrap(), columns), Ok(trace));
}

#[track_caller]
fn assert_refused(theirs: &str, columns: &str, parts: &[&str]) {
    let error = parse(theirs, columns).unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

fn replay(text: &str) -> Run {
    let toml = "[host]\ncpu = 8\n[[device]]\nid = 'gpu{n}'\ncount = 4\ngpu-mem = '24GiB'";
    let compiled = compile(&Settings::parse(toml).unwrap(), &[], None, &[]).unwrap();
    simulate(&Trace::parse(text).unwrap(), &compiled, "box", |_| {}).unwrap()
}

#[test]
fn a_count_of_gpus_is_read_under_its_usual_names() {
    for name in ["num_gpu", "gpu_num", "Num GPUs", "gpu_count", "ngpus"] {
        let run = replay(&format!(
            "job_id,{name},submit_time,duration\n1,4,0,3600\n2,4.0,0,3600"
        ));
        assert_eq!((run.finished, run.span_s), (2, 7200.0), "{name}");
    }
}

#[test]
fn a_row_with_no_gpu_is_a_job_that_takes_no_device() {
    let run = replay("submit,duration,gpu,cpu\n0,60,4,\n0,60,0,8\n0,60,0.0,8\n0,60,0,");
    assert_eq!(
        (run.finished, run.span_s, run.gpu_utilisation),
        (4, 120.0, 0.5)
    );
    assert_refused(
        "submit,duration,gpu,gpu-mem\n0,5,0,8G",
        "",
        &["line 2", "no device"],
    );
}

#[test]
fn a_job_larger_than_any_box_does_not_stop_the_others() {
    let run = replay("submit,duration,gpu_num\n0,60,2048\n0,60,128\n0,60,64\n0,60,1");
    assert_eq!((run.finished, run.never_ran.len()), (1, 3));
    assert!(run.never_ran.iter().all(|it| it.reason.contains("devices")));
}

#[test]
fn what_jobs_asked_for_is_never_guessed() {
    for name in [
        "plan_gpu",
        "GPUs requested",
        "cards",
        "gres",
        "accelerators",
    ] {
        let text = format!("submit,duration,{name}\n0,5,4");
        assert_refused(&text, "", &["line 1", &format!("gpu={name}"), "skip="]);
    }
    assert_refused(
        "submit,duration,num_gpu\n0,5,",
        "",
        &["line 2", "\"num_gpu\"", "empty"],
    );
    assert_refused(
        "submit,duration,num_gpu,gpu_milli\n0,5,1,500",
        "",
        &["gpu_milli"],
    );
    assert_refused(
        "submit,duration,gpu,num_gpu\n0,5,1/2,2",
        "",
        &["both give", "--column"],
    );
    let notes = ["\"width\" is not used", "each job takes one device"];
    assert_reads(
        "submit,duration,width\n0,5,4",
        "",
        "submit,duration\n0,5",
        &notes,
    );
}

#[test]
fn columns_can_be_named_or_left_out() {
    let theirs = "Created;Secs;Cards;Team;queue;gpu_util\n10;60;2;lab;7;0,5\n15;30;0;ops;0;0";
    let ours = "submit,duration,gpu,queue\n0,60,2,lab\n5,30,0,ops";
    let columns = "submit=created duration=Secs GPU=cards queue=team skip=gpu_util";
    assert_reads(theirs, columns, ours, &["\"queue\" is not used"]);
    let ours = "submit,duration,gpu,count\n0,5,1/2,2";
    assert_reads(
        "submit,duration,gpu,num_gpu\n0,5,1/2,2",
        "count=num_gpu",
        ours,
        &[],
    );

    let text = "submit,duration,cards\n0,5,1";
    assert_refused(
        text,
        "gpu=crads",
        &["no such column", "did you mean \"cards\""],
    );
    assert_refused(text, "gpu=cards cpu=cards", &["named twice"]);
    assert_refused("{}", "gpu=cards", &["JSON"]);
    for (text, cause) in [
        ("cards=gpu", "goes first"),
        ("gpu", "OURS=THEIRS"),
        ("gpu=", "OURS"),
    ] {
        assert!(
            text.parse::<Rename>().unwrap_err().contains(cause),
            "{text}"
        );
    }
}

#[test]
fn an_unused_column_that_limits_placement_says_so() {
    for name in [
        "gpu_type",
        "NodeList",
        "constraints",
        "gpu_memory",
        "device",
    ] {
        let text = format!("submit,duration,gpu,{name}\n0,5,1,x");
        assert_reads(&text, "", "submit,duration,gpu\n0,5,1", &["limits where"]);
    }
    let alibaba = "num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
        1,500,T4|A10,0,5,0\n0,0,,0,5,0";
    let ours = "submit,duration,gpu,count\n0,5,1/2,1";
    assert_reads(
        alibaba,
        "",
        ours,
        &["1 task with no GPU", "limits where 1 job"],
    );
}

#[test]
fn in_helios_the_queue_is_vc() {
    let theirs = "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
1,ann,vcA,16,8,2,COMPLETED,2026-03-02 09:00:00,2026-03-02 09:00:00,2026-03-02 10:00:00,3600,0
2,bob,vcB,0,4,1,FAILED,2026-03-02 09:30:00,2026-03-02 10:00:00,2026-03-02 10:01:00,60,1800
3,bob,vcB,1,4,1,CANCELLED,2026-03-02 09:40:00,,,0,0";
    let ours = "job,user,queue,gpu,cpu,submit,duration\n1,ann,vcA,16,8,0,1h\n2,bob,vcB,0,4,30m,60";
    assert_reads(theirs, "", ours, &["1 job that never ran", "several nodes"]);
}

#[test]
fn in_acme_a_job_runs_from_its_start_and_has_no_queue() {
    let theirs = "job_id,user,node_num,gpu_num,cpu_num,type,state,submit_time,start_time,end_time,fail_time,duration,queue,gpu_time
a,ann,1,8,96,Eval,FAILED,2026-03-02 09:00:00+08:00,2026-03-02 09:00:10+08:00,2026-03-02 09:01:10+08:00,,70,10.0,560.0
b,ann,1,1,12,Eval,RUNNING,2026-03-02 09:00:00+08:00,2026-03-02 09:00:10+08:00,,,,10.0,";
    let ours = "job,user,gpu,cpu,submit,duration\na,ann,8,96,0,60";
    assert_reads(theirs, "", ours, &["\"type\"", "had not ended"]);
    let ours = "job,user,gpu,cpu,submit,duration,queue\na,ann,8,96,0,60,Eval";
    assert_reads(theirs, "queue=type", ours, &["had not ended"]);

    let named = theirs.replace("10.0", "Eval");
    assert_refused(&named, "", &["line 2", "--column queue=queue"]);
    assert_reads(&named, "queue=queue skip=type", ours, &["had not ended"]);
}

#[test]
fn sacct_gives_a_job_for_each_allocation_that_ended() {
    let theirs = "JobID|JobName|User|Account|Partition|Submit|Elapsed|Timelimit|State|AllocTRES|
7|\"a|ann|lab|big|2026-03-02T09:00:00|1-00:00:00|2-00:00:00|COMPLETED|billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=1.50G,node=1|
7.batch|batch||lab||2026-03-02T09:00:00|1-00:00:00||COMPLETED|cpu=8,gres/gpu=2,mem=32G,node=1|
8_1|b|bob|ops||2026-03-02T10:00:00|05:30|UNLIMITED|CANCELLED by 5|cpu=2K,gres/gpumem=0,mem=500M,node=2|
JobID|JobName|User|Account|Partition|Submit|Elapsed|Timelimit|State|AllocTRES|
9+0|c|bob|ops||2026-03-02T10:00:00|00:00:00|30:00|FAILED|gres/gpu:t4=1,gres/gpu:l4=2|
10|d|bob|ops||2026-03-02T10:00:00|00:00:00|30:00|CANCELLED by 5||
11_[1-9%2]|e|bob|ops||2026-03-02T10:00:00|00:00:00|30:00|PENDING||
12|f|bob|ops||2026-03-02T10:00:00|00:10:00|30:00|RUNNING|cpu=1|";
    let ours = "job,user,queue,submit,duration,time,gpu,cpu,mem
        7,ann,lab,0,1d,2d,2,8,1.5G\n8_1,bob,ops,1h,330,,0,2048,500M\n9+0,bob,ops,1h,0,30m,3,,";
    let notes = [
        "2 jobs that never ran",
        "1 job that had not ended",
        "several nodes",
        "model of GPU limits where 2 jobs",
        "a partition limits",
    ];
    assert_reads(theirs, "", ours, &notes);
}

#[test]
fn sacct_may_give_the_same_in_other_fields() {
    let ours = "job,queue,submit,duration,gpu,time\n7,big,0,90,1,5m";
    for theirs in [
        "JobIDRaw|Partition|Submit|ElapsedRaw|TimelimitRaw|ReqTRES\n7|big|1772442000|90|5|gres/gpu=1",
        "JobID|Partition|Submit|Start|End|Timelimit|AllocTRES
         7|big|2026-03-02T09:00:00|2026-03-02T09:10:00|2026-03-02T09:11:30|05:00|gres/gpu=1",
    ] {
        assert_reads(theirs, "", ours, &[]);
    }
    let theirs = "JobID|Account|Partition|Submit|Elapsed|Timelimit|AllocTRES\n7|lab|big|0|01:30|05:00|gres/gpu=1";
    assert_reads(theirs, "queue=Partition", ours, &["\"Account\""]);
}

#[test]
fn sacct_may_be_lined_up_unless_it_cut_a_value() {
    let theirs = "\
JobID             User              Submit    Elapsed        AllocTRES
------------ --------- ------------------- ---------- ----------------
7                  ann 2026-03-02T09:00:00   01:00:00 cpu=1,gres/gpu=2
7.batch                2026-03-02T09:00:00   01:00:00 cpu=1,gres/gpu=2
8                  ann 2026-03-02T09:00:00   00:00:00
";
    let ours = "job,user,submit,duration,cpu,gpu\n7,ann,0,1h,1,2";
    assert_reads(theirs, "", ours, &["never ran"]);
    assert_refused(&theirs.replace("=2", "=+"), "", &["line 3", "-P"]);
}

#[test]
fn sacct_that_does_not_say_what_jobs_had_is_refused() {
    let usual = "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n7|a|b|c|1|FAILED|1:0";
    assert_refused(
        usual,
        "",
        &["lacks Submit and Elapsed and AllocTRES", "sacct -a"],
    );
    assert_refused(
        "JobID|Submit|Elapsed\n7|0|00:01:00",
        "",
        &["lacks AllocTRES"],
    );
    let with = |tres| format!("JobID|Submit|Elapsed|AllocTRES|gpu\n7|0|00:01:00|{tres}|");
    for tres in [
        "gres/shard=2",
        "gres/mps=50",
        "gres/gpu=1,gres/gpu:1g.10gb=1",
    ] {
        assert_refused(&with(tres), "", &["line 2", "what part of a device"]);
        assert_reads(
            &(with(tres) + "1/4"),
            "",
            "job,submit,duration,gpu\n7,0,60,1/4",
            &[],
        );
    }
    assert_refused(&with(""), "", &["line 2", "empty"]);
    assert_refused(&with("1=4,1001=2"), "", &["line 2", "a number for a name"]);
    let ours = "job,submit,duration,gpu,cpu\n7,0,60,0,1";
    assert_reads(&with("cpu=1"), "", ours, &["AccountingStorageTRES"]);
}

const SWF: &str = "; Version: 2.2
; Note: job, submit, duration
  1   100  5  60.00  4 -1 -1  2 120 1048576 1  7 3 -1  1 -1 -1 -1
  2   130  0  10     1 -1 -1 -1  -1      -1 0  8 3 -1 -1  2  1  0
  2   130  0   4     1 -1 -1 -1  -1      -1 2  8 3 -1 -1 -1 -1 -1

  3   140 -1  -1    -1 -1 -1  8  -1      -1 5  8 3 -1  1 -1 -1 -1
  4   150  0   9    -1 -1 -1 -1  -1      -1 1  8 3 -1  1 -1 -1 -1
";

#[test]
fn the_standard_workload_format_has_gpus_only_when_told() {
    let notes = [
        "gpu=processors",
        "never ran",
        "size",
        "part of",
        "partition",
        "another job",
    ];
    let ours =
        "job,submit,duration,gpu,cpu,mem,time,user,queue\n1,0,60,0,2,2G,120,7,1\n2,30,10,0,1,,,8,";
    assert_reads(SWF, "", ours, &notes);
    let ours = "job,submit,duration,gpu,mem,time,user,queue\n1,0,60,2,2G,120,7,3\n2,30,10,1,,,8,3";
    assert_reads(
        SWF,
        "gpu=processors queue=group skip=queue",
        ours,
        &notes[1..],
    );
    assert_eq!(parse(SWF, "").unwrap().jobs[1].line, 4);
    assert_refused(&format!("{SWF}5 160 0 9"), "", &["line 9", "4 fields"]);
    assert_refused(&SWF.replace("150", "x"), "", &["line 8", "not a number"]);
    assert_refused(SWF, "power=wait", &["takes no \"power\""]);
}

#[test]
fn a_philly_job_runs_for_all_its_attempts() {
    let attempt = |start: &str, end: &str| {
        let time = |time: &str| match time {
            "null" | "\"None\"" => time.to_owned(),
            _ => format!("\"2026-03-02 {time}:00\""),
        };
        let detail = r#"[{"ip":"m1","gpus":["gpu0","gpu1"]},{"ip":"m2","gpus":["gpu0"]}]"#;
        format!(
            r#"{{"start_time":{},"end_time":{},"detail":{detail}}}"#,
            time(start),
            time(end)
        )
    };
    let job = |id, attempts: &[String]| {
        format!(
            r#"{{"status":"Pass","vc":"ab12","jobid":"{id}","attempts":[{}],"submitted_time":"2026-03-02 08:00:00","user":"ann"}}"#,
            attempts.join(",")
        )
    };
    let attempts = [
        attempt("09:00", "09:10"),
        attempt("null", "null"),
        attempt("10:00", "10:20"),
    ];
    let jobs = [
        job("a", &[]),
        job("b", &attempts),
        job("c", &[attempt("09:00", "\"None\"")]),
    ];
    let theirs = format!("[\n{}\n]\n", jobs.join(",\n"));
    let ours = "job,queue,user,submit,duration,gpu\nb,ab12,ann,0,30m,3";
    let notes = ["never ran", "had not ended", "1 attempt", "several nodes"];
    assert_reads(&theirs, "", ours, &notes);
    assert_reads(&theirs.replace('\n', ""), "", ours, &notes);
    assert_eq!(parse(&theirs, "").unwrap().jobs[0].line, 3);
    assert_refused(
        &theirs.replace("\"jobid\":\"c\",", ""),
        "",
        &["line 4", "jobid"],
    );
    assert_refused(
        theirs.trim_end().trim_end_matches(']'),
        "",
        &["line 4", "cut short"],
    );
    assert_refused(&format!("[{},", jobs[1]), "", &["line 1", "Philly"]);
}

#[test]
fn a_line_of_20_mb_is_refused() {
    let commas = ",".repeat(20_000_000);
    assert_refused(&commas, "", &["line 1", "limit of 1 MiB"]);
    assert_refused(
        &format!("submit,duration\n0,5\n{commas}"),
        "",
        &["line 3", "limit of 1 MiB"],
    );
    for text in [
        format!("{{\"a\":\"{commas}\"}}"),
        format!("[{{\"a\":\"{commas}\"}}]"),
    ] {
        assert_refused(&text, "", &["line 1", "limit of 16 MiB"]);
    }
}
