//! Like NVIDIA's driver, the stand-in means its own functions when it names them, and not a shim's.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
