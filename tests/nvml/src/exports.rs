//! NVML's functions. Pointers that must be valid are taken as references, which have the same ABI.

#![allow(non_snake_case, reason = "the names are NVML's")]

use std::ffi::{CStr, OsStr, c_char};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nvml_wrapper_sys::bindings::{
    nvmlMemory_v2_t, nvmlPciInfo_t, nvmlProcessInfo_t, nvmlProcessUtilizationSample_t,
    nvmlUtilization_t,
};

use crate::{Call, Card, Driver, Fault, LIMITS, Role, SCANS, STATE};

const SUCCESS: u32 = 0;
const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;

/// One more than the card's index, plus 256 times one more than the instance's.
type Handle = usize;

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

pub(crate) fn this_library() -> &'static [u8] {
    // SAFETY: `Dl_info` is plain data. For an address inside a loaded library, `dladdr` points
    // `dli_fname` at a string that lasts as long as the library.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr((&raw const DRIVER).cast(), &mut info), 0);
        CStr::from_ptr(info.dli_fname)
    };
    library.to_bytes()
}

pub(crate) fn beside_this_library(name: &str) -> PathBuf {
    Path::new(OsStr::from_bytes(this_library())).with_file_name(name)
}

pub(crate) fn read_state() -> Result<Driver, u32> {
    let json = fs::read(beside_this_library(STATE)).map_err(|_| Fault::DriverNotLoaded as u32)?;
    Ok(serde_json::from_slice(&json).expect("the state is valid"))
}

/// Reads the state, and gives the number of cards.
fn load() -> Result<u32, u32> {
    let mut driver = read_state()?;
    let scans = fs::metadata(beside_this_library(SCANS)).map_or(0, |file| file.len());
    for card in &mut driver.cards {
        if card.flaps && !scans.is_multiple_of(4) {
            card.faults.clear();
        }
    }
    let count = driver
        .fault
        .map_or(Ok(driver.cards.len() as u32), |fault| Err(fault as u32));
    *DRIVER.lock().unwrap() = Some(driver);
    count
}

fn with_card(handle: Handle, call: Call, answer: impl FnOnce(&Card) -> u32) -> u32 {
    let driver = DRIVER.lock().unwrap();
    let find = || {
        let card = driver.as_ref()?.cards.get((handle % 256).checked_sub(1)?)?;
        match (handle / 256).checked_sub(1) {
            Some(slot) => card.instances.as_ref()?.get(slot)?.as_ref(),
            None => Some(card),
        }
    };
    match find() {
        Some(card) if card.faults.contains_key(&call) => card.faults[&call] as u32,
        Some(card) if handle < 256 && matches!(call, Call::Memory | Call::Processes) => {
            let mut card = card.clone();
            card.processes.extend(crate::cuda::processes(handle - 1));
            answer(&card)
        }
        Some(card) => answer(card),
        None => INVALID_ARGUMENT,
    }
}

fn put<T>(out: &mut T, value: T) -> u32 {
    *out = value;
    SUCCESS
}

/// # Safety
/// `out` must have room for `room` bytes.
unsafe fn put_text(text: &str, out: *mut c_char, room: u32) -> u32 {
    if text.len() >= room as usize {
        return INSUFFICIENT_SIZE;
    }
    // SAFETY: the text and its terminator fit.
    unsafe {
        out.copy_from(text.as_ptr().cast(), text.len());
        out.add(text.len()).write(0);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    load().err().unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit() -> u32 {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: u32) -> u32 {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut c_char, room: u32) -> u32 {
    let version = DRIVER
        .lock()
        .unwrap()
        .as_ref()
        .and_then(|it| it.version.clone());
    // SAFETY: the caller gives the buffer's size.
    unsafe { put_text(version.as_deref().unwrap_or("580.0.0"), out, room) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(out: &mut u32) -> u32 {
    let mut options = OpenOptions::new();
    let scans = options.create(true).append(true);
    // The folder goes when its test ends, which a last scan may overlap.
    let _ = (scans.open(beside_this_library(SCANS))).and_then(|mut scans| scans.write(b"."));
    load().map_or_else(|code| code, |count| put(out, count))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut Handle) -> u32 {
    let handle = index as usize + 1;
    with_card(handle, Call::Identity, |_| put(out, handle))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(handle: Handle, out: *mut c_char, room: u32) -> u32 {
    // SAFETY: the caller gives the buffer's size.
    let answer = |card: &Card| unsafe { put_text(&card.uuid, out, room) };
    with_card(handle, Call::Identity, answer)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(handle: Handle, out: *mut c_char, room: u32) -> u32 {
    // SAFETY: the caller gives the buffer's size.
    let answer = |card: &Card| unsafe { put_text(&card.name, out, room) };
    with_card(handle, Call::Identity, answer)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, out: &mut nvmlMemory_v2_t) -> u32 {
    with_card(handle, Call::Memory, |card| {
        let used_mib: u64 = card.processes.iter().map(|process| process.mib).sum();
        (out.total, out.reserved) = (card.total_mib << 20, card.reserved_mib << 20);
        out.used = used_mib << 20;
        out.free = out.total.saturating_sub(out.reserved + out.used);
        SUCCESS
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetTemperature(handle: Handle, _sensor: u32, out: &mut u32) -> u32 {
    with_card(handle, Call::Telemetry, |card| put(out, card.celsius))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPowerUsage(handle: Handle, out: &mut u32) -> u32 {
    with_card(handle, Call::Telemetry, |card| put(out, card.milliwatts))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetEnforcedPowerLimit(handle: Handle, out: &mut u32) -> u32 {
    with_card(handle, Call::Telemetry, |card| {
        put(out, card.limit_milliwatts)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetUtilizationRates(handle: Handle, out: &mut nvmlUtilization_t) -> u32 {
    with_card(handle, Call::Telemetry, |card| {
        put(&mut out.gpu, card.work.values().sum::<u32>().min(100))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetComputeMode(handle: Handle, out: &mut u32) -> u32 {
    const EXCLUSIVE_PROCESS: u32 = 3;
    with_card(handle, Call::Modes, |card| {
        put(out, EXCLUSIVE_PROCESS * u32::from(card.exclusive))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigMode(handle: Handle, now: &mut u32, next: &mut u32) -> u32 {
    with_card(handle, Call::Modes, |card| {
        *next = card.instances.is_some().into();
        put(now, *next)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxMigDeviceCount(handle: Handle, out: &mut u32) -> u32 {
    with_card(handle, Call::Modes, |_| put(out, 7))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(card: Handle, at: u32, out: &mut Handle) -> u32 {
    let handle = card + 256 * (at as usize + 1);
    match with_card(handle, Call::Identity, |_| put(out, handle)) {
        INVALID_ARGUMENT => NOT_FOUND,
        other => other,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, out: &mut Handle) -> u32 {
    // SAFETY: the caller gives a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let find = |driver: &Driver| driver.cards.iter().position(|card| card.uuid == uuid);
    match DRIVER.lock().unwrap().as_ref().map(find) {
        Some(index) => index.map_or(NOT_FOUND, |index| put(out, index + 1)),
        None => UNINITIALIZED,
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(handle: Handle, out: &mut [u64; 3]) -> u32 {
    // SAFETY: it is plain numbers.
    let mut newer: nvmlMemory_v2_t = unsafe { std::mem::zeroed() };
    let status = nvmlDeviceGetMemoryInfo_v2(handle, &mut newer);
    *out = [newer.total, newer.free, newer.used + newer.reserved];
    status
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMinorNumber(handle: Handle, out: &mut u32) -> u32 {
    with_card(handle, Call::Modes, |card| {
        put(out, card.minor.unwrap_or(handle as u32 - 1))
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, out: &mut nvmlPciInfo_t) -> u32 {
    with_card(handle, Call::Modes, |card| put(&mut out.bus, card.bus))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGpuInstanceId(handle: Handle, out: &mut u32) -> u32 {
    with_card(handle, Call::Identity, |card| {
        put(out, card.gpu_instance.unwrap_or(handle as u32))
    })
}

/// Only a process that has worked has a sample, and with none the answer is an error.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetProcessUtilization(
    handle: Handle,
    out: *mut nvmlProcessUtilizationSample_t,
    count: &mut u32,
    last_seen_us: u64,
) -> u32 {
    with_card(handle, Call::Work, |card| {
        match std::mem::replace(count, card.work.len() as u32) {
            _ if card.work.is_empty() => return NOT_FOUND,
            room if room < *count => return INSUFFICIENT_SIZE,
            _ => {}
        }
        for (index, (&pid, &percent)) in card.work.iter().enumerate() {
            let sample = nvmlProcessUtilizationSample_t {
                pid,
                timeStamp: last_seen_us + 1,
                smUtil: percent,
                memUtil: 0,
                encUtil: 0,
                decUtil: 0,
            };
            // SAFETY: the caller said that there is room for this many.
            unsafe { out.add(index).write(sample) };
        }
        SUCCESS
    })
}

#[repr(C)]
struct Limits(*const c_char, u64, u64);

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceSetMemoryLimits_v1(handle: Handle, limits: &Limits) -> u32 {
    const OPERATING_SYSTEM: u32 = 17;
    // SAFETY: the caller gives a C string.
    let cgroup = unsafe { CStr::from_ptr(limits.0) }.to_string_lossy();
    with_card(handle, Call::Modes, |card| {
        let line = format!("{} {cgroup} {} {}\n", card.uuid, limits.1, limits.2);
        let log = OpenOptions::new()
            .create(true)
            .append(true)
            .open(beside_this_library(LIMITS));
        let set = fs::metadata(&*cgroup)
            .and(log)
            .and_then(|mut log| log.write_all(line.as_bytes()));
        set.map_or(OPERATING_SYSTEM, |()| SUCCESS)
    })
}

macro_rules! process_list {
    ($name:ident, $roles:pat) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            handle: Handle,
            count: &mut u32,
            out: *mut nvmlProcessInfo_t,
        ) -> u32 {
            with_card(handle, Call::Processes, |card| {
                let listed = || card.processes.iter().filter(|it| matches!(it.role, $roles));
                let room = std::mem::replace(count, listed().count() as u32);
                if room < *count {
                    return INSUFFICIENT_SIZE;
                }
                for (index, process) in listed().enumerate() {
                    let info = nvmlProcessInfo_t {
                        pid: process.pid,
                        usedGpuMemory: process.mib << 20,
                        gpuInstanceId: u32::MAX,
                        computeInstanceId: u32::MAX,
                    };
                    // SAFETY: the caller said that there is room for this many.
                    unsafe { out.add(index).write(info) };
                }
                SUCCESS
            })
        }
    };
}

process_list!(
    nvmlDeviceGetComputeRunningProcesses_v3,
    Role::Compute | Role::MpsClient | Role::Both
);
process_list!(
    nvmlDeviceGetGraphicsRunningProcesses_v3,
    Role::Graphics | Role::Both
);
process_list!(nvmlDeviceGetMPSComputeRunningProcesses_v3, Role::MpsClient);
