//! Small YARN files, and what they become.

use aliquot_yarn::{Import, ImportError, import};

/// A capacity-scheduler.xml from lines of `key=value`, each on the line after its own number.
fn capacity_file(properties: &str) -> String {
    let property = |line: &str| {
        let (key, value) = line.trim_start().split_once('=').unwrap();
        format!(
            "<property><name>yarn.scheduler.capacity.{key}</name><value>{value}</value></property>\n"
        )
    };
    format!(
        "<configuration>\n{}</configuration>",
        properties.lines().map(property).collect::<String>()
    )
}

fn capacity(properties: &str) -> Import {
    import(&capacity_file(properties)).unwrap()
}

fn fair(body: &str) -> Result<Import, ImportError> {
    import(&format!("<allocations>{body}</allocations>"))
}

#[track_caller]
fn assert_gives(import: &Import, toml: &str) {
    let expected = aliquot_config::Settings::parse(toml).unwrap();
    assert_eq!(import.settings.to_toml(), expected.to_toml());
}

#[track_caller]
fn assert_notes(import: &Import, expected: &[&str]) {
    let notes: Vec<String> = import.notes.iter().map(ToString::to_string).collect();
    assert_eq!(notes.len(), expected.len(), "{notes:#?}");
    for (note, part) in notes.iter().zip(expected) {
        assert!(note.contains(part), "{part:?} is not in {note:?}");
    }
}

#[test]
fn percentages_weights_and_vectors_carry_over() {
    let import = capacity(
        "legacy-queue-mode.enabled=false
        root.queues=a, b
        root.a.capacity=8.5
        root.a.maximum-capacity=80
        root.a.maximum-application-lifetime=3600
        root.b.capacity=3w
        root.b.queues=c
        root.b.c.capacity=[memory=4Gi,vcores=25%,yarn.io/gpu=2]
        root.b.c.maximum-capacity=[memory-mb=8192]
        root.b.c.ordering-policy=fifo",
    );
    assert_gives(&import, "queue = [
        { name = 'a', capacity = '8.5%', limit = '80%', max-time = '1h' },
        { name = 'b', capacity = '3w' },
        { name = 'b.c', capacity = { gpu = 2, cpu = '25%', mem = '4GiB' }, limit = { mem = '8GiB' }, policy = 'fifo' }]");
    assert_notes(&import, &[]);
}

#[test]
fn whatever_is_dropped_or_changed_is_listed() {
    let import = capacity(
        "root.queues=a,b
        root.a.capacity=1
        root.a.capacity=[memory=1024,gpu=1,fpga=2]
        root.a.user-limit-factor=2
        root.b.capacity=50
        root.b.maximum-capacity=[memory=1024]
        root.b.state=STOPPED
        root.typo.capacity=5",
    );
    assert_notes(
        &import,
        &[
            "line 3: dropped yarn.scheduler.capacity.root.a.capacity: it is set again on line 4",
            "taken as yarn.io/gpu",
            "no resource \"fpga\"",
            "leaves out cpu",
            "user-limit is set",
            "legacy mode ignores it",
            "admits nobody",
            "line 9: dropped yarn.scheduler.capacity.root.typo.capacity",
        ],
    );
}

#[test]
fn access_lists_add_up_from_the_root() {
    let import = capacity(
        "root.queues=a,b
        root.acl_submit_applications= ops
        root.a.acl_submit_applications=bob, ann ml
        root.b.queues=c
        root.b.c.acl_submit_applications=*",
    );
    assert_gives(
        &import,
        "queue = [
        { name = 'a', capacity = '0%', users = ['ann', 'bob'], groups = ['ml', 'ops'] },
        { name = 'b', capacity = '0%', groups = ['ops'] },
        { name = 'b.c', capacity = '0%', users = ['*'] }]",
    );
    assert_notes(
        &capacity("root.queues=a\nroot.a.acl_submit_applications=ann"),
        &["has no effect"],
    );
}

#[test]
fn labels_templates_and_mappings_have_counterparts() {
    let import = capacity(
        "root.queues=users
        root.users.capacity=1w
        root.users.accessible-node-labels=fast
        root.users.accessible-node-labels.fast.capacity=100
        root.users.auto-queue-creation-v2.enabled=true
        root.users.auto-queue-creation-v2.template.maximum-capacity=50
        queue-mappings=u:%user:root.users.%user",
    );
    assert_gives(
        &import,
        "default-queue = 'users.{user}'
        partition = [{ name = 'fast', exclusive = true }]
        queue = [
        { name = 'users', partitions = ['fast'], partition.fast.capacity = '100%' },
        { name = 'users.*', limit = '50%', partition.fast.limit = '100%' }]",
    );
}

#[test]
fn letter_case_and_stray_spaces_make_no_difference() {
    let tidy = "root.queues=a\nroot.a.capacity=[memory=4096,vcores=2w]";
    let loose = "Root.Queues = a ,\nROOT.a.Capacity = [ Memory = 4096 , VCORES = 2W ] ";
    let loose = capacity_file(loose).replace("property>", "Property>");
    assert_eq!(
        import(&loose).unwrap().settings.to_toml(),
        capacity(tidy).settings.to_toml()
    );
}

#[test]
fn queues_that_differ_only_in_case_keep_their_own_keys() {
    let import = capacity(
        "root.queues=a,A\nroot.a.capacity=1w\nroot.A.capacity=1w\nroot.A.maximum-capacity=50",
    );
    assert_gives(
        &import,
        "queue = [{ name = 'a' }, { name = 'A', limit = '50%' }]",
    );
}

#[test]
fn what_yarn_would_misread_is_refused_with_its_line() {
    for value in [
        "50%",
        "5e1",
        "101",
        "-1w",
        "${share}",
        "[memory=4GB]",
        "[vcores=4k]",
        "[memory=4096",
        "[memory=4294967296]",
    ] {
        let error = import(&capacity_file(&format!(
            "root.queues=a\nroot.a.capacity={value}"
        )))
        .unwrap_err();
        assert!(error.line == 3 && error.message.contains(value), "{error}");
    }
}

#[test]
fn a_fair_file_gives_weights_minimums_and_maximums() {
    let import = fair(
        "<queue name='root'>
           <queue name='a'><weight>3</weight><minResources>2 VCORES, 1024 mb</minResources><maxResources>50%</maxResources>
             <pool name='b'><maxResources>25% memory, 100% cpu</maxResources><schedulingMode>fifo</schedulingMode></pool>
           </queue>
           <queue name='users' type='parent'><maxChildResources>yarn.io/gpu=1</maxChildResources></queue>
         </queue>
         <userMaxAppsDefault>5</userMaxAppsDefault>
         <queuePlacementPolicy><rule name='nestedUserQueue'><rule name='default' queue='root.users'/></rule></queuePlacementPolicy>",
    );
    assert_gives(&import.unwrap(), "default-queue = 'users.{user}'
        queue = [
        { name = 'a', capacity = { gpu = '3w', gpu-mem = '3w', cpu = 2, mem = '1GiB' }, limit = '50%', max-running = 5 },
        { name = 'a.b', limit = { mem = '50%' }, policy = 'fifo' },
        { name = 'users', max-running = 5 },
        { name = 'users.*', limit = { gpu = 1 } }]");
}

#[test]
fn a_gpu_minimum_leaves_the_weights_to_share_what_is_spare() {
    let import = fair(
        "<queue name='a'><weight>2</weight><minResources>yarn.io/gpu=1</minResources></queue><queue name='b'/>",
    );
    assert_gives(
        &import.unwrap(),
        "queue = [
        { name = 'a', capacity = { gpu = 1, gpu-mem = '2w', cpu = '2w', mem = '2w' }, weight = 2 },
        { name = 'b', weight = 1 }]",
    );
}

#[test]
fn a_queue_where_no_container_could_run_gets_no_gpu() {
    let other = "<queue name='b'><maxResources>yarn.io/gpu=2</maxResources></queue>";
    for (maximum, limit) in [
        ("0 mb, 0 vcores", "cpu = 0, mem = '0'"),
        ("1024 mb, 0 vcores", "cpu = 0, mem = '1GiB'"),
        ("memory-mb=0%", "mem = '0%'"),
    ] {
        let import = fair(&format!(
            "<queue name='a'><maxResources>{maximum}</maxResources></queue>{other}"
        ));
        let toml = format!(
            "queue = [{{ name = 'a', limit = {{ gpu = 0, {limit} }} }}, {{ name = 'b', limit.gpu = 2 }}]"
        );
        assert_gives(&import.unwrap(), &toml);
    }
}

#[test]
fn a_file_that_never_mentions_gpus_caps_them_too() {
    let import = fair(
        "<queueMaxResourcesDefault>50% memory, 50% cpu</queueMaxResourcesDefault><queue name='gpu'/>
         <queue name='b'><maxResources>memory-mb=40%, vcores=25%</maxResources></queue>
         <queue name='c'><maxResources>1024 mb, 2 vcores</maxResources></queue>
         <queuePlacementPolicy><rule name='user'/></queuePlacementPolicy>",
    )
    .unwrap();
    assert_gives(
        &import,
        "default-queue = '{user}'
        queue = [{ name = 'gpu', limit = '50%' },
        { name = 'b', limit = { gpu = '25%', gpu-mem = '25%', cpu = '25%', mem = '40%' } },
        { name = 'c', limit = { gpu = 0, cpu = 2, mem = '1GiB' } },
        { name = '*', limit = '50%' }]",
    );
    assert_notes(
        &import,
        &[
            "lowest percentage",
            "lowest percentage",
            "raise it",
            "default-queue",
        ],
    );

    let import = capacity(
        "legacy-queue-mode.enabled=false
        root.queues=a,b
        root.a.maximum-capacity=[memory=1024]
        root.b.maximum-capacity=[memory=50%,vcores=50%]",
    );
    assert_gives(
        &import,
        "queue = [
        { name = 'a', capacity = '0%', limit = { gpu = 0, mem = '1GiB' } },
        { name = 'b', capacity = '0%', limit = '50%' }]",
    );
}

#[test]
fn a_maximum_on_the_root_limits_every_queue_under_it() {
    let root = |inside: &str| {
        format!("<queue name='root'><maxResources>75.0%</maxResources>{inside}</queue>")
    };
    let queues = root(
        "<maxChildResources>10%</maxChildResources>
         <queue name='a'><queue name='b'><maxResources>30%</maxResources></queue></queue>
         <queue name='c'><maxResources>50%</maxResources></queue>",
    );
    let rule = "<queuePlacementPolicy><rule name='user'/></queuePlacementPolicy>";
    let import = fair(&format!("<queue name='d'/>{queues}{rule}")).unwrap();
    assert_gives(&import, "default-queue = '{user}'
        queue = [{ name = 'd', limit = '75%' }, { name = 'a', limit = '75%' }, { name = 'a.b', limit = '40%' },
        { name = 'c', limit = '50%' }, { name = '*', limit = '10%' }]");
    assert!(
        import.notes[0]
            .detail
            .contains("together they can use more")
    );
    assert_gives(
        &fair(&root("")).unwrap(),
        "queue = [{ name = 'default', limit = '75%' }]",
    );
    let import = fair(&root(
        "<queue name='a'><maxResources>yarn.io/gpu=7</maxResources></queue>",
    ));
    assert_notes(&import.unwrap(), &["not their sum", "cannot be compared"]);

    let import = capacity(
        "root.queues=a,b
        root.maximum-capacity=80
        root.accessible-node-labels.fast.maximum-capacity=10
        root.a.maximum-capacity=50
        root.b.queues=c",
    );
    let limits = import.settings.queues.iter().map(|queue| {
        [queue.quota, queue.partition_quotas["fast"]].map(|it| {
            aliquot_config::Bound::Limit
                .format(&it.limit)
                .replace('"', "")
        })
    });
    assert_eq!(
        limits.collect::<Vec<_>>(),
        [["40%", "10%"], ["80%", "10%"], ["100%", "100%"]]
    );
}

#[test]
fn a_malformed_file_names_the_line_of_the_fault() {
    let good = "<?xml version='1.0'?>
<allocations>
  <!-- two
  levels -->
  <queue name='a'>
    <queue name='b'>
      <weight>2</weight>
    </queue>
    <queue name='c'/>
  </queue>
  <queue name='d'/>
</allocations>";
    assert!(import(good).is_ok());
    for (right, wrong, line, cause) in [
        ("?>", ">", 1, "declaration never ends"),
        ("-->", "->", 3, "comment never ends"),
        ("'a'>", "'a>", 5, "quote"),
        ("'a'>", "'a'", 5, "tag never ends"),
        ("'b'", "b", 6, "quote"),
        ("\n  </queue>", "\n", 5, "never closed"),
        ("    </queue>", "", 6, "never closed"),
        ("</weight>", "", 7, "never closed"),
        ("</weight>", "</wieght>", 7, "does not close"),
        (">2<", "><![CDATA[2<", 7, "CDATA"),
        (">2<", ">2 & 3<", 7, "well-formed"),
        ("'c'/>", "'c'>", 9, "never closed"),
        ("'d'/>", "'d'/></queue>", 11, "does not close"),
        ("</allocations>", "</alloc", 12, "cut short"),
    ] {
        let error = import(&good.replacen(right, wrong, 1)).unwrap_err();
        assert!(
            error.line == line && error.message.contains(cause),
            "{wrong}: {error}"
        );
    }
}

#[test]
fn a_queue_that_cannot_be_used_names_its_line() {
    let error = fair(&format!(
        "\n<queue name='root'><aclSubmitApps> </aclSubmitApps><queue name='a'/>
         <queue name='b'><aclSubmitApps>{}</aclSubmitApps></queue></queue>",
        "x".repeat(300)
    ));
    assert_eq!(error.unwrap_err().line, 3);
}

#[test]
fn pasted_files_and_loose_comments_keep_their_meaning_and_their_lines() {
    let file = "```xml\n<!-- a -- b\n<!ENTITY -->\n<?xml version='1.0'?><!DOCTYPE allocations>
        <allocations xmlns:xi='urn:x'><queue name='a'><weight>1<!---->&#50;</weight></queue>
        <xi:include href='more.xml'/></allocations>\n```";
    let import = import(file).unwrap();
    assert_gives(&import, "queue = [{ name = 'a', capacity = '12w' }]");
    let note = &import.notes[0];
    assert!(
        note.line == 6 && note.setting.contains("xi:include"),
        "{note}"
    );
}

#[test]
fn an_undeclared_prefix_and_a_repeated_attribute_change_nothing() {
    let import =
        fair("<xi:include href='é.xml'/>\n<queue é='' name='a' name='b' x:y=''/>").unwrap();
    assert_gives(&import, "queue = [{ name = 'a' }]");
    assert!(import.notes[0].setting.contains("xi:include"));
}

#[test]
fn bad_files_name_the_cause() {
    let queues: String = (0..65).map(|n| format!("<queue name='q{n}'/>")).collect();
    let nested = |depth| "<queue name='q'>".repeat(depth) + &"</queue>".repeat(depth);
    for (result, cause) in [
        (import(""), "no XML"),
        (import("<html/>"), "top element"),
        (import("<configuration/>"), "not a capacity-scheduler.xml"),
        (import("<allocations><queue name='a'>"), "cut short"),
        (import("<allocations/><allocations/>"), "second top"),
        (import("<allocations></queue>"), "well-formed"),
        (
            import("<!DOCTYPE a [<!ENTITY e 'x'>]><allocations>&e;</allocations>"),
            "not expanded",
        ),
        (fair("<queue name='&e;'/>"), "not expanded"),
        (fair("<queue name='a.b'/>"), "dot"),
        (fair("<queue name='a'/><queue name='a'/>"), "twice"),
        (fair(&queues), "limit of 64"),
        (fair(&nested(7)), "limit of 6 levels"),
        (fair(&nested(100_000)), "limit of 32"),
    ] {
        let error = result.unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}
