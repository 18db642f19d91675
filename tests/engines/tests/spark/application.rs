//! A real Spark application, with the plugin built and loaded as the manual says.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use aliquot_engines::{checkout, output, programs, spark};
use aliquot_system_tests::{Rig, binary, eventually};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

/// On a busy machine, the JVMs take longer to start than any other wait is given.
const START_PATIENCE: Duration = Duration::from_secs(400);

/// What applications share. All their files are in the rig's folder.
pub struct Spark {
    rig: Rig,
    home: PathBuf,
    test_classes: PathBuf,
}

impl Spark {
    pub fn new(rig: &Rig) -> Self {
        // Workers write into Spark's home, so this one is made of links to the cached one.
        let installed = programs::spark().unwrap();
        let home = rig.path().join("spark");
        fs::create_dir(&home).unwrap();
        for part in ["bin", "jars", "python"] {
            symlink(installed.join(part), home.join(part)).unwrap();
        }
        symlink(&installed, rig.path().join("pyspark")).unwrap();
        let mut build = Command::new(checkout("adapters/spark/build.sh"));
        output(build.current_dir(rig.path()).env("SPARK_HOME", &home)).unwrap();
        Self {
            rig: rig.clone(),
            test_classes: spark::compile(&installed, "JvmJob").unwrap(),
            home,
        }
    }

    /// Starts an application with one executor of four cores.
    pub fn submit(&self, name: &str, settings: &[&str]) -> Application {
        let folder = self.rig.path();
        let log = folder.join(format!("{name}.log"));
        let file = File::create(&log).unwrap();
        let system_path = std::env::var_os("PATH").unwrap_or_default();
        let aliquot = binary().parent().map(PathBuf::from);
        let path = aliquot
            .into_iter()
            .chain(std::env::split_paths(&system_path));

        let mut submit = Command::new(self.home.join("bin/spark-submit"));
        submit.args(["--master", "local-cluster[1,4,1024]", "--name", name]);
        submit.args(["--jars", "aliquot-spark.jar"]);
        let common = [
            "spark.plugins=aliquot.spark.AliquotPlugin",
            "spark.aliquot.queue=spark",
            "spark.ui.enabled=false",
            "spark.log.level=WARN",
            &format!("spark.aliquot.home={}", self.rig.home().path().display()),
            &format!(
                "spark.driver.extraClassPath={}",
                self.test_classes.display()
            ),
            &format!(
                "spark.executor.extraClassPath={}",
                self.test_classes.display()
            ),
        ];
        for setting in common.iter().chain(settings) {
            submit.args(["--conf", setting]);
        }
        submit.arg(checkout("tests/engines/spark/application.py"));
        submit
            .current_dir(folder)
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("ALIQUOT_HOME", self.rig.home().path())
            .env("SPARK_HOME", &self.home)
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_LOCAL_DIRS", folder)
            // Short-lived JVMs start in half the time without the optimising compiler.
            .env(
                "JAVA_TOOL_OPTIONS",
                "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
            );
        submit
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Application {
            child: submit.process_group(0).spawn().unwrap(),
            log,
            orders: None,
        }
    }

    /// All that the executors have logged.
    pub fn executor_logs(&self) -> String {
        let applications = self.home.join("work").read_dir().unwrap().flatten();
        applications
            .map(|folder| fs::read_to_string(folder.path().join("0/stderr")).unwrap())
            .collect()
    }

    /// Lets a job's tasks end.
    pub fn let_go(&self, job: &str) {
        self.rig.write(&format!("{job}.go"), "");
    }

    /// What a job's first task saw, if it has started.
    pub fn started(&self, job: &str) -> Option<Value> {
        self.read(&format!("{job}.0.started"))
    }

    #[track_caller]
    pub fn until_started(&self, job: &str) -> Value {
        eventually(&format!("job {job} starts"), || self.started(job))
    }

    /// Lets a job's tasks end, and waits for its results.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Value {
        self.let_go(job);
        let mut result = self.result(job);
        assert!(result["error"].is_null(), "job {job}: {}", result["error"]);
        result["ok"].take()
    }

    /// Asserts that a job fails with `reason`, and that none of its code ran.
    #[track_caller]
    pub fn fails_unstarted(&self, job: &str, reason: &str) {
        let result = self.result(job);
        let error = result["error"].as_str().unwrap_or_default();
        assert!(error.contains(reason), "no {reason:?} in {result}");
        assert_eq!(self.started(job), None);
    }

    #[track_caller]
    fn result(&self, job: &str) -> Value {
        eventually(&format!("job {job} ends"), || {
            self.read(&format!("{job}.result"))
        })
    }

    fn read(&self, name: &str) -> Option<Value> {
        let bytes = fs::read(self.rig.path().join(name)).ok()?;
        Some(serde_json::from_slice(&bytes).unwrap())
    }
}

/// It runs `application.py`, whose orders are described there.
pub struct Application {
    child: Child,
    log: PathBuf,
    orders: Option<File>,
}

impl Application {
    /// Waits until its executor runs tasks.
    pub fn until_ready(&mut self) {
        let began = Instant::now();
        let pipe = self.log.with_extension("orders");
        while !pipe.exists() {
            assert_eq!(self.child.try_wait().unwrap(), None, "Spark has ended");
            assert!(began.elapsed() < START_PATIENCE, "Spark did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        self.orders = Some(File::options().write(true).open(pipe).unwrap());
    }

    pub fn order(&self, order: Value) {
        let mut orders = self.orders.as_ref().expect("it is ready");
        writeln!(orders, "{order}").expect("the application is running");
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        // Python workers have a group of their own, and end when their executor does.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log
                .lines()
                .filter(|line| !line.starts_with("\tat "))
                .collect();
            let tail = &lines[lines.len().saturating_sub(40)..];
            eprintln!("the end of {}:\n{}", self.log.display(), tail.join("\n"));
        }
    }
}
