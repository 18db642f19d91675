//! The label by which the host recognises an image, in an ELF or a UF2.
//!
//! ```text
//! "Aliquot image 1\0" | version, 16 bytes, zero-padded | GNU build-id note: 16 + 20 bytes
//! ```
//!
//! The 1 is the version of this layout. `aliquot_board::Label` reads it.

const MAGIC: &[u8; 16] = b"Aliquot image 1\0";
const NOTE_HEADER_BYTES: usize = 16;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".label")]
static ALIQUOT_LABEL: [u8; 32] = {
    let mut label = [0; 32];
    let (magic, version) = label.split_at_mut(MAGIC.len());
    let text = env!("CARGO_PKG_VERSION").as_bytes();
    magic.copy_from_slice(MAGIC);
    version.split_at_mut(text.len()).0.copy_from_slice(text);
    label
};

// SAFETY: runtime.x puts this symbol at the linker's note, which is in flash and is 36 bytes long.
unsafe extern "C" {
    safe static _build_id_note: [u8; NOTE_HEADER_BYTES + 8];
}

/// The first eight bytes of the linker's hash of this image.
pub fn build_id() -> [u8; 8] {
    core::array::from_fn(|index| _build_id_note[NOTE_HEADER_BYTES + index])
}
