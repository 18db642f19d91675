//! Devices and contexts.

use super::state::{CURRENT, Handle, Outcome, State};
use super::{CONTEXT_MIB, INVALID_CONTEXT, calls};

calls! {
    it;
    cuInit(_flags: u32) { it.start()? }
    cuDriverGetVersion(out: &mut i32) { *out = 13_000 }
    cuDeviceGetCount(out: &mut i32) { *out = it.visible.len() as i32 }
    cuDeviceGet(out: &mut i32, device: i32) { *out = it.card(device).map(|_| device)? }
    cuDeviceGetUuid_v2(out: &mut [u8; 16], device: i32) {
        let digits = it.card(device)?.1.uuid[4..].replace('-', "");
        *out = u128::from_str_radix(&digits, 16).unwrap().to_be_bytes()
    }
    cuDeviceTotalMem_v2(out: &mut u64, device: i32) { *out = it.memory(device)?.1 }
    cuMemGetInfo_v2(free: &mut u64, total: &mut u64) { (*free, *total) = it.memory(it.device()?)? }

    cuCtxCreate_v2(out: &mut Handle, _flags: u32, device: i32) { *out = it.create_current(device)? }
    cuCtxCreate_v4(out: &mut Handle, _parameters: usize, _flags: u32, device: i32) {
        *out = it.create_current(device)?
    }
    cuCtxDestroy_v2(context: Handle) { it.destroy(context)? }
    cuCtxSetCurrent(context: Handle) { CURRENT.set(context) }
    cuCtxGetCurrent(out: &mut Handle) { *out = CURRENT.get() }
    cuCtxGetDevice(out: &mut i32) { *out = it.device()? }
    cuDevicePrimaryCtxRetain(out: &mut Handle, device: i32) {
        let (context, count) = match it.primaries.get(&device) {
            Some(&(context, count)) if it.contexts.contains_key(&context) => (context, count),
            _ => (it.create(device)?, 0),
        };
        it.primaries.insert(device, (context, count + 1));
        *out = context
    }
    cuDevicePrimaryCtxGetState(device: i32, _flags: &mut u32, is_active: &mut i32) {
        let primary = it.primaries.get(&device);
        *is_active = primary.is_some_and(|primary| it.contexts.contains_key(&primary.0)).into()
    }
    cuDevicePrimaryCtxRelease_v2(device: i32) {
        let primary = it.primaries.get_mut(&device).filter(|it| it.1 > 0).ok_or(INVALID_CONTEXT)?;
        primary.1 -= 1;
        if let (context, 0) = *primary {
            it.destroy(context)?
        }
    }
    cuDevicePrimaryCtxReset_v2(device: i32) {
        if let Some((context, _)) = it.primaries.remove(&device) {
            it.destroy(context)?
        }
    }
    cuModuleLoadData(out: &mut Handle, image: &u32) { *out = it.add_here(u64::from(*image) << 20)? }
    cuModuleUnload(module: Handle) { it.release(module)? }
    cuLaunchKernel() {}
}

impl State {
    fn create(&mut self, device: i32) -> Outcome<Handle> {
        let context = self.new_handle();
        self.add(Some(device), CONTEXT_MIB << 20, context)?;
        self.contexts.insert(context, device);
        Ok(context)
    }

    fn create_current(&mut self, device: i32) -> Outcome<Handle> {
        self.create(device).inspect(|&context| CURRENT.set(context))
    }

    fn destroy(&mut self, context: Handle) -> Outcome {
        self.contexts.remove(&context).ok_or(INVALID_CONTEXT)?;
        let owned = self
            .blocks
            .iter()
            .filter(|(_, block)| block.owner == context);
        let owned: Vec<Handle> = owned.map(|(&handle, _)| handle).collect();
        owned
            .into_iter()
            .try_for_each(|handle| self.release(handle))
    }
}
