//! The Python package, as pip installs it from the checkout. Its tests are in `tests/engines/python`.

use std::env::join_paths;
use std::os::unix::fs::symlink;
use std::process::Command;

use aliquot_emulators::Qemu;
use aliquot_engines::{checkout, output, path_after, programs, run};
use aliquot_system_tests::binary;

#[test]
#[ignore = "run by `cargo xtask engines`"]
fn the_python_package_passes_its_tests() {
    let (folder, others) = (tempfile::tempdir().unwrap(), programs::python_packages());
    let (ours, tests) = (folder.path().join("site"), checkout("tests/engines/python"));
    let packages = join_paths([&ours, &others.unwrap(), &tests]).unwrap();
    symlink(binary(), folder.path().join("aliquot")).unwrap();
    let path = path_after([folder.path().to_owned()]);
    let python = |module: &str| {
        let mut python = Command::new("python3");
        python.args(["-m", module]).current_dir(&tests);
        python.env("PATH", &path).env("PYTHONPATH", &packages);
        python.env("PYTHONDONTWRITEBYTECODE", "1");
        python
    };

    // With no index, this also fails if the package gains a dependency.
    let mut pip = python("pip");
    pip.args(["install", "--no-index", "--no-build-isolation", "--target"]);
    output(pip.arg(&ours).arg(checkout("adapters/python"))).unwrap();
    let (board, mut unittest) = (Qemu::start(), python("unittest"));
    unittest.env("ALIQUOT_TEST_BOARD", board.address());
    run(unittest.arg("--verbose")).unwrap();
}
