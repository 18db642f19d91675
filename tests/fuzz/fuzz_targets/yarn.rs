//! Any file is refused, or becomes a configuration that Aliquot reads back and accepts.
#![no_main]

use aliquot_config::{Settings, compile, text};

const DEVICE: &str = "\n[[device]]\nid = \"gpu0\"\ngpu-mem = \"24GiB\"\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Ok(import)) = text::decode(bytes).as_deref().map(aliquot_yarn::import) else {
        return;
    };
    let toml = import.settings.to_toml() + DEVICE;
    if let Err(error) =
        Settings::parse(&toml).and_then(|settings| compile(&settings, &[], None, &[]))
    {
        panic!("the import is not accepted: {error}\n{toml}");
    }
});
