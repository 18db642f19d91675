//! What a firmware image takes up, and what it must not contain.

use anyhow::{Context, Result, ensure};
use object::elf::PT_LOAD;
use object::read::elf::{ElfFile32, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol};

const RAM_START: u64 = 0x2000_0000;

pub struct Image<'a>(ElfFile32<'a, LE>);

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(ElfFile32::parse(bytes)?))
    }

    /// The contents of flash, from the lowest address that is loaded.
    pub fn flash(&self) -> Result<Vec<u8>> {
        let headers = self.0.elf_program_headers().iter();
        let mut segments: Vec<_> = headers
            .filter(|header| header.p_type(LE) == PT_LOAD && header.p_filesz(LE) > 0)
            .collect();
        segments.sort_by_key(|header| header.p_paddr(LE));
        let start = segments.first().context("it loads nothing")?.p_paddr(LE);
        let mut flash = Vec::new();
        for header in segments {
            let address = header.p_paddr(LE);
            ensure!(u64::from(address) < RAM_START, "it loads straight into RAM");
            flash.resize((address - start) as usize, 0);
            flash.extend(
                header
                    .data(LE, self.0.data())
                    .ok()
                    .context("it is cut short")?,
            );
        }
        Ok(flash)
    }

    /// From the start of RAM to the end of the last variable, with the stack, which lies lowest.
    pub fn ram_bytes(&self) -> Result<u64> {
        ensure!(
            self.address("_stack_end")? == RAM_START,
            "the stack is not lowest in RAM, so an overflow would corrupt variables"
        );
        Ok(self.address("__sheap")? - RAM_START)
    }

    pub fn stack_bytes(&self) -> Result<u64> {
        Ok(self.address("_stack_start")? - self.address("_stack_end")?)
    }

    /// The symbols that belong to an allocator or to floating-point arithmetic.
    pub fn forbidden_symbols(&self) -> Vec<&'a str> {
        // Log strings are symbols too, and may say anything.
        let code = self
            .0
            .symbols()
            .filter(|symbol| symbol.kind() == object::SymbolKind::Text);
        let names = code.filter_map(|symbol| symbol.name().ok());
        names
            .filter(|name| is_allocator(name) || is_float(name))
            .collect()
    }

    fn address(&self, name: &str) -> Result<u64> {
        let symbol = self.0.symbol_by_name(name);
        Ok(symbol
            .with_context(|| format!("no symbol {name}"))?
            .address())
    }
}

/// Mangled names hold each part of a path after its length, as in `5alloc`.
fn is_allocator(name: &str) -> bool {
    let parts = [
        "__rust_alloc",
        "__rust_dealloc",
        "__rust_realloc",
        "5alloc",
        "GlobalAlloc",
    ];
    parts.iter().any(|part| name.contains(part)) || ["malloc", "_sbrk"].contains(&name)
}

/// The processor has no floating point, so any use of it calls one of these.
fn is_float(name: &str) -> bool {
    if let Some(routine) = name.strip_prefix("__aeabi_") {
        return routine.starts_with(['f', 'd']) || routine.contains("2f") || routine.contains("2d");
    }
    let gcc_style = name.starts_with("__") && (name.contains("sf") || name.contains("df"));
    gcc_style
        || ["5float", "flt2dec", "dec2flt", "4libm"]
            .iter()
            .any(|part| name.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routines_are_told_apart_by_name() {
        for name in [
            "__aeabi_fmul",
            "__aeabi_ul2d",
            "__divsf3",
            "_ZN4core3num7flt2dec6decode",
        ] {
            assert!(is_float(name), "{name}");
        }
        for name in [
            "_RNvCs1_7___rustc12___rust_alloc",
            "_ZN5alloc7raw_vec4grow",
            "malloc",
        ] {
            assert!(is_allocator(name), "{name}");
        }
        for name in [
            "__aeabi_uldivmod",
            "__aeabi_memcpy4",
            "__udivmodsi4",
            "_ZN4core9allocated",
        ] {
            assert!(!is_float(name) && !is_allocator(name), "{name}");
        }
    }

    #[test]
    fn a_float_in_a_real_image_is_found() {
        let elf = std::fs::read(aliquot_emulators::firmware("tests/faults.elf")).unwrap();
        let image = Image::parse(&elf).unwrap();
        assert!(image.forbidden_symbols().contains(&"__aeabi_fmul"));
    }
}
