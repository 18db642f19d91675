//! Streams, pools and graphs.

use super::state::{Handle, Outcome, Pool, Properties, State};
use super::{INVALID_VALUE, calls};

const POOL_STEP: u64 = 32 << 20;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;

#[repr(C)]
struct AllocationNode {
    pool: Properties,
    rest: [u64; 11],
    bytes: u64,
}

#[repr(C)]
struct Node {
    kind: [u32; 4],
    allocation: AllocationNode,
}

calls! {
    it;
    cuStreamCreate(out: &mut Handle, _flags: u32) { *out = it.new_handle() }
    cuStreamSynchronize(_stream: Handle) {
        for (pool, kept) in Vec::from_iter(it.pools.iter().map(|(&handle, pool)| (handle, pool.kept))) {
            it.trim(pool, kept)?
        }
    }
    cuStreamIsCapturing(stream: Handle, out: &mut u32) { *out = it.captures.contains_key(&stream).into() }
    cuStreamBeginCapture_v2(stream: Handle, _mode: u32) {
        let graph = it.new_handle();
        it.captures.insert(stream, graph)
    }
    cuStreamEndCapture(stream: Handle, out: &mut Handle) { *out = it.captures.remove(&stream).ok_or(INVALID_VALUE)? }

    [cuDeviceGetMemPool, cuDeviceGetDefaultMemPool](out: &mut Handle, device: i32) { *out = it.default_pool(device) }
    cuMemPoolCreate(out: &mut Handle, properties: &Properties) {
        *out = it.new_handle();
        it.pools.entry(*out).or_default().device = properties.device()
    }
    cuMemPoolDestroy(pool: Handle) {
        it.trim(pool, 0)?;
        it.pools.remove(&pool)
    }
    cuMemPoolTrimTo(pool: Handle, kept: u64) { it.trim(pool, kept)? }
    cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: &u64) {
        assert_eq!(attribute, RELEASE_THRESHOLD);
        it.pool(pool)?.kept = *value
    }
    cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: &mut u64) {
        let pool = it.pool(pool)?;
        *out = if attribute == RESERVED_NOW { pool.reserved } else { pool.used }
    }
    [cuMemAllocAsync, cuMemAllocAsync_ptsz](out: &mut Handle, bytes: u64, stream: Handle) {
        let pool = it.default_pool(it.device()?);
        *out = it.allocate_from(pool, bytes, stream)?
    }
    [cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz](out: &mut Handle, bytes: u64, pool: Handle, stream: Handle) {
        *out = it.allocate_from(pool, bytes, stream)?
    }
    [cuMemFreeAsync, cuMemFreeAsync_ptsz](address: Handle, _stream: Handle) { it.release(address)? }

    cuGraphCreate(out: &mut Handle, _flags: u32) { *out = it.new_handle() }
    cuGraphAddMemAllocNode(out: &mut Handle, graph: Handle, _after: usize, _count: u64, node: &AllocationNode) {
        *out = it.add_node(graph, node.pool.device(), node.bytes)?
    }
    cuGraphAddNode_v2(out: &mut Handle, graph: Handle, _after: usize, _edges: usize, _count: u64, node: &Node) {
        *out = it.add_node(graph, node.allocation.pool.device(), node.allocation.bytes)?
    }
    cuGraphInstantiateWithFlags(out: &mut Handle, graph: Handle, _flags: u64) { *out = graph }
    [cuGraphUpload, cuGraphUpload_ptsz, cuGraphLaunch, cuGraphLaunch_ptsz](graph: Handle, _stream: Handle) {
        let (device, nodes) = (it.device()?, it.graphs.get(&graph).into_iter().flatten());
        let needed: u64 = nodes.filter(|node| node.0 == device).map(|node| node.1).sum();
        let had = it.graph_memory.get(&device).copied().unwrap_or(0);
        it.take(Some(device), needed.saturating_sub(had))?;
        it.graph_memory.insert(device, needed.max(had))
    }
    cuDeviceGetGraphMemAttribute(device: i32, _attribute: u32, out: &mut u64) {
        *out = it.graph_memory.get(&device).copied().unwrap_or(0)
    }
    cuDeviceGraphMemTrim(device: i32) {
        let had = it.graph_memory.remove(&device);
        it.give(Some(device), had.unwrap_or(0))
    }
}

impl State {
    fn pool(&mut self, pool: Handle) -> Outcome<&mut Pool> {
        self.pools.get_mut(&pool).ok_or(INVALID_VALUE)
    }

    fn default_pool(&mut self, device: i32) -> Handle {
        let handle = 0x1000 + device as Handle;
        self.pools.entry(handle).or_default().device = Some(device);
        handle
    }

    fn allocate_from(&mut self, handle: Handle, bytes: u64, stream: Handle) -> Outcome<Handle> {
        let Pool {
            device,
            reserved,
            used,
            ..
        } = *self.pool(handle)?;
        if let Some(&graph) = self.captures.get(&stream) {
            return self.add_node(graph, device, bytes);
        }
        let more = (used + bytes)
            .saturating_sub(reserved)
            .next_multiple_of(POOL_STEP);
        self.take(device, more)?;
        let pool = self.pool(handle)?;
        (pool.reserved, pool.used) = (reserved + more, used + bytes);
        Ok(self.enter(device, bytes, handle))
    }

    fn trim(&mut self, handle: Handle, kept: u64) -> Outcome {
        let pool = self.pool(handle)?;
        let needed = pool
            .used
            .max(kept)
            .min(pool.reserved)
            .next_multiple_of(POOL_STEP);
        let (device, spare) = (
            pool.device,
            std::mem::replace(&mut pool.reserved, needed) - needed,
        );
        self.give(device, spare);
        Ok(())
    }

    fn add_node(&mut self, graph: Handle, device: Option<i32>, bytes: u64) -> Outcome<Handle> {
        self.graphs
            .entry(graph)
            .or_default()
            .push((device.ok_or(INVALID_VALUE)?, bytes));
        Ok(self.new_handle())
    }
}
