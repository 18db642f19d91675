//! Traces as people save them.

use aliquot_core::Amount;
use aliquot_simulate::{Job, Trace};

const TIDY: &str =
    "job,queue,submit,duration,gpu,mem\na,vision,0,1200.5,0.25,1.5GiB\nb,batch,1500,60,1/3,8GiB\n";

/// What a trace means, without the lines on which it said so.
fn meaning(text: &str) -> Vec<(Job, Option<String>)> {
    let trace = Trace::parse(text).unwrap_or_else(|error| panic!("{error} in\n{text}"));
    let job = |job: &Job| {
        (
            Job {
                line: 0,
                queue: None,
                ..job.clone()
            },
            job.queue.map(|it| trace.name(it).to_owned()),
        )
    };
    trace.jobs.iter().map(job).collect()
}

#[test]
fn a_tidy_trace_is_read_exactly() {
    let (job, queue) = meaning(TIDY).remove(0);
    assert_eq!(
        (job.duration_ms, job.gpu, job.mem_mib),
        (1_200_500, Some(Amount(9_009_000)), 1536)
    );
    assert_eq!(queue.as_deref(), Some("vision"));
}

#[test]
fn every_way_to_save_it_means_the_same() {
    for text in [
        "Jobs of March, by queue\nExported: Monday\n\nJOB, Queue ,Submit,Duration,GPU,Mem,Note\n a , \"vision\",0,1200.5,25%,1.5 gib,x\n\n   \nb,batch,1500.0,1m,1/3,8G,\n,,,,,,\n",
        "sep=;\njob;queue;submit;duration;gpu;mem;\na;vision;0;1.200,5;0,25;1,5GiB;\nb;batch;1.500;60;1/3;8GiB;\n",
        "mem\tgpu\tduration\tsubmit\tqueue\tjob\n8GiB\t1/3\t6E+01\t1\u{A0}500\tbatch\tb\n1.5GiB\t2.5e-1\t1.2005e3\t0\tvision\ta",
        "job,queue,submit,duration,gpu,mem\na,vision,0,\"1,200.5\",0.25,1.5GiB\nb,batch,\"1,500\",60,1/3,8GiB\n",
        "name,queue,arrival,runtime,gpu,mem\na,vision,2026-03-01 23:50:00,00:20:00.5,0.25,1.5GiB\nb,batch,2026-03-02T01:15:00+01:00,60,1/3,8GiB\n",
        &format!("```csv\n{TIDY}```\n"),
    ] {
        assert_eq!(meaning(text), meaning(TIDY), "{text}");
    }
}

#[test]
fn what_is_ambiguous_or_wrong_names_its_line_and_cause() {
    for (text, message) in [
        (
            "submit;duration\n0;60\n\n1.500;60",
            "line 4: column \"submit\": \"1.500\" is ambiguous",
        ),
        (
            "submit,duration\n\"1,500\",60",
            "line 2: column \"submit\": \"1,500\" is ambiguous",
        ),
        (
            "submit,duration,gpu\n0,60,0,5",
            "line 2: this row has 4 cells and the header has 3",
        ),
        ("submit,duration,gpu\n0,60", "line 2: this row has 2 cells"),
        (
            "submit,duration\n01/02/2026,60",
            "line 2: column \"submit\": \"01/02/2026\" is not a date with the year first",
        ),
        (
            "submit,duration\n2026-01-02,60\n5,60",
            "line 3: column \"submit\": dates and offsets cannot be mixed",
        ),
        (
            "job,submit,duration\n\"two\nlines\",0,5\nb,0,NaN",
            "line 4: column \"duration\": bad duration \"NaN\"",
        ),
        (
            "submit,duration\n0,",
            "line 2: column \"duration\": the cell is empty",
        ),
        (
            "submit,duration,mem\n0,5,1024",
            "line 2: column \"mem\": bad size \"1024\"",
        ),
        (
            "submit,duration,gpu\n0,5,1.5",
            "line 2: column \"gpu\": bad GPU amount",
        ),
        (
            "job,submit,duration\na,0,5\nTotal,0,5",
            "line 3: this looks like a row of totals",
        ),
        (
            "title\njob,submit,duratoin",
            "line 2: the header has no column \"duration\"; should \"duratoin\"",
        ),
        (
            "submit,arrival,duration",
            "line 1: columns \"submit\" and \"arrival\" both give",
        ),
        ("0,60,1/2", "line 1: a trace starts with a header"),
        (
            "submit,duration,job\n0,5,\"a\n1,5,b\n",
            "line 2: a quote in this row is never closed",
        ),
        ("submit,duration\n", "there are no jobs"),
        ("", "the file is empty"),
        (
            "{\"seq\":1}\n{\"seq\":",
            "line 2: this is not what `aliquot events --json` prints",
        ),
    ] {
        let error = Trace::parse(text).expect_err(text).to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_column_that_is_not_used_is_noted() {
    let trace = Trace::parse("submit,duration,priorty\n0,5,1").unwrap();
    assert_eq!(
        trace.notes,
        ["column \"priorty\" is not used; did you mean \"priority\"?"]
    );
}

#[test]
fn alibabas_gpu_tasks_run_for_as_long_as_they_did() {
    let text = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
        a,6000,1024,1,460,,LS,Running,100,500,140
        b,6000,1024,0,0,,BE,Running,100,500,100
        c,6000,1024,1,1000,,BE,Pending,100,500,
        d,6000,1024,8,1000,,BE,Failed,110,200,150";
    let ours =
        "job,queue,submit,duration,gpu,count,cpu,mem\na,LS,0,360,0.46,1,6,1G\nd,BE,10,50,1,8,6,1G";
    assert_eq!(meaning(text), meaning(ours));
    assert_eq!(Trace::parse(text).unwrap().notes.len(), 2);
}

#[test]
fn the_history_has_a_job_for_each_lease_that_ran_and_ended() {
    let lease = |id| {
        format!(
            r#""lease":{{"lease":"{id}","queue":"vision","user":"ann","gpu":"1/3","gpu_mem_mib":8192,"count":1}}"#
        )
    };
    let events = [
        format!(
            r#"{{"seq":1,"time_ms":9000,"kind":"granted",{}}}"#,
            lease(3)
        ),
        format!(
            r#"{{"seq":2,"time_ms":10000,"kind":"ended","waited_ms":0,"held_ms":2000,{}}}"#,
            lease(2)
        ),
        format!(
            r#"{{"seq":3,"time_ms":11000,"kind":"ended","waited_ms":1000,"held_ms":5000,{}}}"#,
            lease(1)
        ),
        format!(
            r#"{{"seq":4,"time_ms":12000,"kind":"ended","waited_ms":1000,{}}}"#,
            lease(4)
        ),
    ];
    let ours = "job,queue,user,submit,duration,gpu,gpu-mem,count\nlease 1,vision,ann,0,5,1/3,8G,1\nlease 2,vision,ann,3,2,1/3,8G,1";
    assert_eq!(meaning(&events.join("\n")), meaning(ours));
    assert_eq!(
        meaning(&format!("{{\"events\":[{}]}}", events.join(","))),
        meaning(ours)
    );
    assert_eq!(Trace::parse(&events.join("\n")).unwrap().notes.len(), 2);
}
