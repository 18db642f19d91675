//! The fence's program, in eBPF.

use std::os::fd::{AsRawFd, OwnedFd};

use crate::task::Offsets;
use Label::*;

/// The major number of `/dev/nvidiaN`. From minor 64 up it has `nvidiactl` and the like.
const NVIDIA: i32 = 195;
/// Stands for `/dev/nvidia-uvm` where a card's number would.
const UVM: i32 = 64;
/// How far up a process's cgroups, and its ancestors, a pass is looked for.
const CGROUP_LEVELS: i32 = 32;
const GENERATIONS: i32 = 64;

/// Registers that calls leave alone: the device, the cards of all passes so far, a counter and a task.
const WANTED: u8 = 6;
const CARDS: u8 = 7;
const COUNT: u8 = 8;
const TASK: u8 = 9;
const STACK: u8 = 10;
/// Places on the stack.
const KEY: i16 = -8;
const PARENT: i16 = -16;

const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const OR_REGISTER: u8 = 0x4f;
const SHIFT_RIGHT_REGISTER: u8 = 0x7f;
const MOVE_REGISTER: u8 = 0xbf;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const STORE_64: u8 = 0x7b;
const STORE_CONSTANT_64: u8 = 0x7a;
const IF_EQUAL: u8 = 0x15;
const IF_AT_LEAST: u8 = 0x35;
const IF_UNEQUAL: u8 = 0x55;
const IF_BELOW: u8 = 0xa5;

const MAP_LOOKUP_ELEM: i32 = 1;
const GET_CURRENT_TASK: i32 = 35;
const PROBE_READ_KERNEL: i32 = 113;
const GET_CURRENT_ANCESTOR_CGROUP_ID: i32 = 123;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Search,
    NextCgroup,
    Ancestors,
    NextAncestor,
    Decide,
    Card,
    Allow,
}

/// A process's key in the table. No cgroup's id has the upper half of it.
pub fn key_of(pid: u32) -> u64 {
    let ([a, b, c, d], ones) = (pid.to_ne_bytes(), u8::MAX);
    u64::from_ne_bytes([a, b, c, d, ones, ones, ones, ones])
}

pub fn assemble(map: &OwnedFd, uvm_major: Option<u32>, task: Offsets) -> Vec<u64> {
    const CHARACTER_DEVICE: i32 = 2;
    const READ_OR_WRITE: i32 = 6 << 16;
    let mut code = Code::default();

    // The argument has the kind of access, the major number and the minor.
    code.load(LOAD_32, 2, 1, 0).with(AND, 2, 0xffff);
    code.jump(IF_UNEQUAL, 2, CHARACTER_DEVICE, Allow);
    code.load(LOAD_32, 2, 1, 0).with(AND, 2, READ_OR_WRITE);
    code.jump(IF_EQUAL, 2, 0, Allow);
    code.load(LOAD_32, 2, 1, 4).with(MOVE, WANTED, UVM);
    code.jump(IF_EQUAL, 2, uvm_major.map_or(-1, u32::cast_signed), Search);
    code.jump(IF_UNEQUAL, 2, NVIDIA, Allow);
    code.load(LOAD_32, WANTED, 1, 8)
        .jump(IF_AT_LEAST, WANTED, UVM, Allow);

    code.label(Search).with(MOVE, CARDS, 0).with(MOVE, COUNT, 0);
    code.label(NextCgroup).between(MOVE_REGISTER, 1, COUNT);
    code.call(GET_CURRENT_ANCESTOR_CGROUP_ID)
        .jump(IF_EQUAL, 0, 0, Ancestors);
    code.push(STORE_64, STACK, 0, KEY, 0).add_pass(map);
    code.with(ADD, COUNT, 1)
        .jump(IF_BELOW, COUNT, CGROUP_LEVELS, NextCgroup);

    code.label(Ancestors).call(GET_CURRENT_TASK);
    code.between(MOVE_REGISTER, TASK, 0).with(MOVE, COUNT, 0);
    code.label(NextAncestor)
        .push(STORE_CONSTANT_64, STACK, 0, KEY, -1);
    code.read_task(task.tgid, 4, KEY);
    code.load(LOAD_32, 0, STACK, KEY)
        .jump(IF_BELOW, 0, 2, Decide);
    code.add_pass(map).read_task(task.real_parent, 8, PARENT);
    code.load(LOAD_64, TASK, STACK, PARENT);
    code.with(ADD, COUNT, 1)
        .jump(IF_BELOW, COUNT, GENERATIONS, NextAncestor);

    code.label(Decide).jump(IF_UNEQUAL, WANTED, UVM, Card);
    code.jump(IF_UNEQUAL, CARDS, 0, Allow)
        .with(MOVE, 0, 0)
        .exit();
    code.label(Card).jump(IF_EQUAL, CARDS, 0, Allow);
    code.between(SHIFT_RIGHT_REGISTER, CARDS, WANTED);
    code.between(MOVE_REGISTER, 0, CARDS).with(AND, 0, 1).exit();
    code.label(Allow).with(MOVE, 0, 1).exit();
    code.finish()
}

#[derive(Default)]
struct Code {
    instructions: Vec<u64>,
    labels: Vec<(Label, usize)>,
    jumps: Vec<(Label, usize)>,
}

impl Code {
    /// In the order of a little-endian processor, which every box with an NVIDIA card has.
    fn push(&mut self, operation: u8, to: u8, from: u8, offset: i16, value: i32) -> &mut Self {
        let head = u64::from(operation) | u64::from(to | from << 4) << 8;
        let tail = u64::from(offset.cast_unsigned()) << 16 | u64::from(value.cast_unsigned()) << 32;
        self.instructions.push(head | tail);
        self
    }

    fn with(&mut self, operation: u8, register: u8, value: i32) -> &mut Self {
        self.push(operation, register, 0, 0, value)
    }

    fn between(&mut self, operation: u8, to: u8, from: u8) -> &mut Self {
        self.push(operation, to, from, 0, 0)
    }

    fn load(&mut self, size: u8, to: u8, base: u8, offset: i16) -> &mut Self {
        self.push(size, to, base, offset, 0)
    }

    fn call(&mut self, helper: i32) -> &mut Self {
        self.with(0x85, 0, helper)
    }

    fn exit(&mut self) {
        self.with(0x95, 0, 0);
    }

    fn label(&mut self, label: Label) -> &mut Self {
        self.labels.push((label, self.instructions.len()));
        self
    }

    fn jump(&mut self, condition: u8, register: u8, value: i32, to: Label) -> &mut Self {
        self.jumps.push((to, self.instructions.len()));
        self.with(condition, register, value)
    }

    /// Adds the cards of the pass that has the key on the stack, if there is one.
    fn add_pass(&mut self, map: &OwnedFd) -> &mut Self {
        const LOAD_WIDE: u8 = 0x18;
        const IS_A_MAP: u8 = 1;
        self.push(LOAD_WIDE, 1, IS_A_MAP, 0, map.as_raw_fd())
            .with(0, 0, 0);
        self.between(MOVE_REGISTER, 2, STACK)
            .with(ADD, 2, KEY.into());
        self.call(MAP_LOOKUP_ELEM).push(IF_EQUAL, 0, 0, 2, 0);
        self.load(LOAD_64, 0, 0, 0).between(OR_REGISTER, CARDS, 0)
    }

    /// Copies a field of the task to the stack.
    fn read_task(&mut self, field: i32, bytes: i32, to: i16) -> &mut Self {
        self.between(MOVE_REGISTER, 1, STACK)
            .with(ADD, 1, to.into());
        self.between(MOVE_REGISTER, 3, TASK).with(ADD, 3, field);
        self.with(MOVE, 2, bytes).call(PROBE_READ_KERNEL)
    }

    fn finish(mut self) -> Vec<u64> {
        for &(label, target) in &self.labels {
            for &(_, at) in self.jumps.iter().filter(|(to, _)| *to == label) {
                let offset = target as i16 - at as i16 - 1;
                self.instructions[at] |= u64::from(offset.cast_unsigned()) << 16;
            }
        }
        self.instructions
    }
}
