//! Names the linker scripts.

fn main() {
    let here = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-search={here}");
    let scripts = ["-Tlink.x", "-Tlink-rp.x", "-Tdefmt.x"];
    for argument in ["--nmagic", "--build-id=sha1"].iter().chain(&scripts) {
        println!("cargo::rustc-link-arg={argument}");
    }
    println!("cargo::rerun-if-changed=memory.x");
}
