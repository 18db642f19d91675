//! A job that shows what happens to it.

use aliquot_machine::Guest;

/// `job NAME` runs until it is killed. At each SIGTERM it says so, and takes a second to save its work.
/// With `--obey`, it then exits.
const PROGRAM: &str = r#"#!/usr/bin/perl
my ($name, $obeys) = @ARGV;
my $unsaved = 0;
sub note { open my $file, '>>', "/var/tmp/$name.$_[0]" or die; print $file "$_[1]\n"; close $file }
$SIG{TERM} = sub { note 'said', 'TERM'; $unsaved = 1 };
$SIG{HUP} = 'IGNORE';
note 'pid', $$;
while (1) {
    sleep 1;
    next unless $unsaved;
    $unsaved = 0;
    sleep 1;
    note 'said', 'saved';
    exit if $obeys;
}
"#;

/// Where the system daemon keeps its jobs' cgroups.
pub const SUBTREE: &str = "/sys/fs/cgroup/aliquot.slice/aliquot-jobs.service";

pub fn install(guest: &Guest) {
    guest.write("/usr/local/bin/job", PROGRAM);
}

/// The latest start of a `job`.
pub struct Job<'a> {
    guest: &'a Guest,
    name: &'a str,
    pub pid: String,
}

impl<'a> Job<'a> {
    pub fn started(guest: &'a Guest, name: &'a str) -> Self {
        Self::started_times(guest, name, 1)
    }

    /// Waits until it has started so often, and no more.
    pub fn started_times(guest: &'a Guest, name: &'a str, times: usize) -> Self {
        let pids = format!("mapfile pids </var/tmp/{name}.pid");
        let last = format!("{pids}; test ${{#pids[@]}} = {times}; printf %d ${{pids[-1]}}");
        let pid = guest.until(&last).stdout;
        Self { guest, name, pid }
    }

    /// A line for each SIGTERM, and one for each time that it has saved.
    pub fn said(&self) -> String {
        let file = format!("/var/tmp/{}.said", self.name);
        self.guest.read(&format!("test ! -e {file} || cat {file}"))
    }

    #[track_caller]
    pub fn assert_undisturbed(&self) {
        let (name, pid) = (self.name, &self.pid);
        (self.guest)
            .run(&format!("kill -0 {pid}; test ! -e /var/tmp/{name}.said"))
            .ok();
    }

    #[track_caller]
    pub fn await_end(&self) {
        self.guest.until(&format!("test ! -e /proc/{}", self.pid));
    }

    pub fn keeper(&self) -> String {
        self.guest
            .read(&format!("echo $(ps -o ppid= {})", self.pid))
    }

    /// The folder of its cgroup.
    pub fn cgroup(&self) -> String {
        cgroup_of(self.guest, &self.pid)
    }

    /// Its cgroup's `cpu.max` and `memory.max`, a line each.
    pub fn limits(&self) -> String {
        let cgroup = self.cgroup();
        assert!(cgroup.starts_with(SUBTREE), "{} is in {cgroup}", self.name);
        self.guest
            .read(&format!("cd {cgroup}; cat cpu.max memory.max"))
    }
}

pub fn cgroup_of(guest: &Guest, pid: &str) -> String {
    let line = guest.read(&format!("cat /proc/{pid}/cgroup"));
    line.replace("0::", "/sys/fs/cgroup")
}

/// Waits until no lease's cgroup is left.
#[track_caller]
pub fn await_no_cgroups(guest: &Guest) {
    guest.until("test -z \"$(find /sys/fs/cgroup -name 'lease-*' -o -name 'aliquot-[0-9]*')\"");
}
