//! Builds the libraries in `shims`, which this crate then carries as bytes.
//!
//! They are linked against no C library, so they load under any glibc, as in a container.

use std::path::Path;
use std::process::{Child, Command};
use std::{env, fs};

#[path = "src/names.rs"]
#[allow(dead_code, reason = "it is shared with the libraries")]
mod names;

fn main() {
    for source in ["shims", "src/layout.rs", "src/names.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let out = env::var("OUT_DIR").expect("cargo sets it");
    let out = Path::new(&out);
    let redirect = out.join("redirect.so");
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it");
    if !["x86_64", "aarch64"].contains(&architecture.as_str()) {
        for name in ["redirect.so", "cuda.so", "nvml.so"] {
            fs::write(out.join(name), "").expect("the folder is writable");
        }
        return;
    }
    finish(compile(
        "shims/redirect.rs",
        &redirect,
        &["-Wl,-z,defs".into()],
    ));
    let shims = [
        ("shims/cuda/main.rs", "cuda.so", names::CUDA),
        ("shims/nvml.rs", "nvml.so", names::NVML),
    ];
    let compilers = shims.map(|(source, file, library)| {
        // The linker wants a file for a dependency. Any library that has no name of its own will do.
        let alias = library.alias.to_string_lossy();
        fs::copy(&redirect, out.join(&*alias)).expect("the folder is writable");
        let options = [
            format!("-Wl,-soname,{}", library.name.to_string_lossy()),
            format!("-Wl,-L,{},--no-as-needed,-l:{alias}", out.display()),
            // Ollama unloads NVML, and a process must not lose its place in the tally.
            "-Wl,-z,nodelete,-Bsymbolic".into(),
        ];
        compile(source, &out.join(file), &options)
    });
    compilers.into_iter().for_each(finish);
}

fn compile(source: &str, library: &Path, link_options: &[String]) -> Child {
    let variable = |name| env::var(name).ok().filter(|it| !it.is_empty());
    // Under `cargo clippy` the wrapper is Clippy, which so reads these sources too.
    let mut programs = ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"]
        .into_iter()
        .filter_map(variable);
    let mut rustc = Command::new(programs.next().expect("cargo sets RUSTC"));
    rustc.args(programs).arg(source).arg("-o").arg(library);
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=shim"]);
    rustc.args(variable("TARGET").map(|it| format!("--target={it}")));
    rustc.args(variable("RUSTC_LINKER").map(|it| format!("-Clinker={it}")));
    rustc.args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(["-Ctarget-feature=-crt-static", "-Clink-arg=-nostdlib"]);
    rustc.args(link_options.iter().map(|it| format!("-Clink-arg={it}")));
    rustc.spawn().expect("rustc starts")
}

fn finish(mut compiler: Child) {
    let status = compiler.wait().expect("rustc was started");
    assert!(status.success(), "a library did not build");
}
