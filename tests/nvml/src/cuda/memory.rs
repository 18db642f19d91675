//! Plain memory, arrays, and memory that is mapped by hand.

use super::state::{CURRENT, Handle, Properties};
use super::{INVALID_VALUE, calls};

#[repr(C)]
struct Array {
    extent: [u64; 2],
    element: Element,
}

#[repr(C)]
struct Array3D {
    extent: [u64; 3],
    element: Element,
}

#[repr(C)]
struct Element {
    format: u32,
    channels: u32,
}

impl Element {
    fn bytes_of(&self, extent: &[u64], level: u32) -> u64 {
        let bytes = match self.format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            _ => 4,
        };
        let count: u64 = extent.iter().map(|side| (side >> level).max(1)).product();
        count * bytes * u64::from(self.channels)
    }
}

calls! {
    it;
    cuMemAlloc_v2(out: &mut Handle, bytes: u64) { *out = it.add_here(bytes)? }
    // Its pages move on demand, and NVML counts none of them for the process.
    cuMemAllocManaged(out: &mut Handle, bytes: u64, _flags: u32) { *out = it.add(None, bytes, CURRENT.get())? }
    cuMemAllocPitch_v2(out: &mut Handle, pitch: &mut u64, width: u64, height: u64, _element: u32) {
        *pitch = width.next_multiple_of(512);
        *out = it.add_here(*pitch * height)?
    }
    [cuMemFree_v2, cuArrayDestroy, cuMipmappedArrayDestroy, cuMemRelease](handle: Handle) { it.release(handle)? }
    cuMemsetD8_v2(_start: Handle, value: u8, _bytes: u64) { it.filling = value }
    cuMemcpyDtoH_v2(first: &mut u8, _start: Handle, _bytes: u64) { *first = it.filling }

    cuArrayCreate_v2(out: &mut Handle, array: &Array) { *out = it.add_here(array.element.bytes_of(&array.extent, 0))? }
    cuArray3DCreate_v2(out: &mut Handle, array: &Array3D) {
        *out = it.add_here(array.element.bytes_of(&array.extent, 0))?
    }
    cuMipmappedArrayCreate(out: &mut Handle, array: &Array3D, levels: u32) {
        *out = it.add_here((0..levels).map(|level| array.element.bytes_of(&array.extent, level)).sum())?
    }

    cuMemCreate(out: &mut Handle, bytes: u64, properties: &Properties, _flags: u64) {
        *out = it.add(properties.device(), bytes, 0)?
    }
    cuMemAddressReserve(out: &mut Handle, _bytes: u64, _alignment: u64, _wanted: Handle, _flags: u64) {
        *out = it.new_handle()
    }
    cuMemMap(address: Handle, _bytes: u64, _offset: u64, handle: Handle, _flags: u64) {
        it.blocks.get_mut(&handle).ok_or(INVALID_VALUE)?.uses += 1;
        it.mappings.insert(address, handle)
    }
    cuMemRetainAllocationHandle(out: &mut Handle, address: Handle) {
        *out = *it.mappings.get(&address).ok_or(INVALID_VALUE)?;
        it.blocks.get_mut(out).ok_or(INVALID_VALUE)?.uses += 1
    }
    cuMemUnmap(address: Handle, bytes: u64) {
        let gone: Vec<_> = it.mappings.extract_if(address..address + bytes, |_, _| true).collect();
        gone.first().ok_or(INVALID_VALUE)?;
        gone.into_iter().try_for_each(|(_, handle)| it.release(handle))?
    }
}
