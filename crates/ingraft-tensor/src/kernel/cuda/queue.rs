//! Each thread's queue of work for the GPU.
//!
//! Commands are recorded, and submitted together at the end of a step or when a result is read. A
//! submission that equals an earlier one is launched as one CUDA graph. What changes from step to
//! step, such as seeds and Adam's corrections, is staged in a buffer that is uploaded before it.
//!
//! Each queue has its own stream, so the work of different threads runs concurrently.

#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::command::{Access, Action, Command, Mode, remove_dead_stores};
use super::driver::get_gpu;
use super::memory::{ALIGNMENT, Block, Pool};
use super::stream::{Graph, Stream, WORKSPACE_BYTES};
use super::{Result, lock_mutex};
use crate::DeviceError;

const STAGING_BYTES: usize = 512 << 10;
/// Larger host data gets an allocation and a copy of its own.
const MAX_STAGED_BYTES: usize = 16 << 10;
/// Products that share a workspace cannot run concurrently.
const WORKSPACE_COUNT: usize = 3;
const MAX_COMMANDS: usize = 1024;
/// A graph of fewer commands saves nothing.
const MIN_GRAPH_COMMANDS: usize = 4;
const MAX_HISTORY_LENGTH: usize = 16;
/// No memory is reused within a submission, so one ends after allocating the GPU's memory / this.
const MEMORY_DIVISOR: usize = 16;

static QUEUES: Mutex<Vec<&'static Queue>> = Mutex::new(Vec::new());

/// An argument of a command.
#[derive(Clone)]
pub(super) enum Argument {
    Word(u64),
    /// The address of a copy of these bytes.
    Staged(Vec<u8>),
    Read(DeviceBuffer),
    Write(DeviceBuffer),
    /// The command takes a null address if nothing reads the result.
    OptionalWrite(DeviceBuffer),
    ReadAndWrite(DeviceBuffer),
}

impl Argument {
    /// The address of a copy of `values`.
    pub fn from_slice<T: bytemuck::Pod>(values: &[T]) -> Result<Self> {
        match bytemuck::cast_slice(values) {
            bytes if bytes.len() <= MAX_STAGED_BYTES => Ok(Self::Staged(bytes.to_vec())),
            bytes => Queue::get_current()?.upload_buffer(bytes).map(Self::Read),
        }
    }
}

impl From<usize> for Argument {
    fn from(size: usize) -> Self {
        Self::Word(size as u64)
    }
}

impl From<f32> for Argument {
    fn from(value: f32) -> Self {
        Self::Word(value.to_bits().into())
    }
}

pub(super) struct Queue {
    is_leased: AtomicBool,
    state: Mutex<State>,
    /// Blocks that no matrix holds, and that recorded commands may still access.
    released: Mutex<Vec<Block>>,
}

struct State {
    stream: Stream,
    /// The workspaces, and then the staging buffer.
    reserved_address: u64,
    pool: Pool,
    block_count: u64,
    max_allocated_bytes: usize,
    pending: Submission,
    /// The most recent first. A graph is captured when its commands are submitted a second time.
    history: VecDeque<(Vec<Command>, Option<Graph>)>,
    /// The first error of a submission, which invalidates every later result on this queue.
    failure: Option<DeviceError>,
}

#[derive(Default)]
struct Submission {
    commands: Vec<Command>,
    staged_bytes: Vec<u8>,
    allocated_bytes: usize,
    product_count: usize,
    /// Results that are computed only if something else holds them at submission.
    speculative: Vec<DeviceBuffer>,
}

/// A thread's exclusive use of a queue. After the thread exits, another one reuses the queue.
struct Lease(&'static Queue);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.is_leased.store(false, Ordering::Release);
    }
}

/// Returns every queue's unused memory to the driver.
pub(crate) fn release_memory() {
    let queues = lock_mutex(&QUEUES).clone();
    for queue in queues {
        let mut state = lock_mutex(&queue.state);
        queue.submit_pending_commands(&mut state);
        let blocks = state.pool.take_all_blocks();
        let outcome = state.free_blocks(blocks).and_then(|()| state.stream.wait_until_idle());
        state.store_failure(outcome);
    }
}

impl Queue {
    /// This thread's queue.
    pub fn get_current() -> Result<&'static Self> {
        thread_local!(static LEASE: OnceCell<Lease> = const { OnceCell::new() });
        LEASE.with(|lease| {
            if let Some(Lease(queue)) = lease.get() {
                return Ok(*queue);
            }
            let try_lease = |queue: &&Self| !queue.is_leased.swap(true, Ordering::Acquire);
            let idle = lock_mutex(&QUEUES).iter().copied().find(try_lease);
            let queue = idle.map_or_else(Self::create_leased, Ok)?;
            Ok(lease.get_or_init(|| Lease(queue)).0)
        })
    }

    fn create_leased() -> Result<&'static Self> {
        let gpu = get_gpu()?;
        let stream = Stream::new(gpu)?;
        let state = State {
            reserved_address: stream
                .allocate_block(WORKSPACE_COUNT * WORKSPACE_BYTES + STAGING_BYTES)?,
            stream,
            pool: Pool::default(),
            block_count: 0,
            max_allocated_bytes: gpu.info.memory / MEMORY_DIVISOR,
            pending: Submission::default(),
            history: VecDeque::new(),
            failure: None,
        };
        let queue =
            Self { is_leased: true.into(), state: state.into(), released: Mutex::default() };
        let queue: &Self = Box::leak(Box::new(queue));
        lock_mutex(&QUEUES).push(queue);
        Ok(queue)
    }

    pub fn owns_buffer(&self, buffer: &DeviceBuffer) -> bool {
        std::ptr::eq(self, buffer.allocation.queue)
    }

    pub fn allocate_buffer(&'static self, byte_count: usize) -> Result<DeviceBuffer> {
        let size = byte_count.max(1).next_multiple_of(ALIGNMENT);
        let block = self.take_block(size).or_else(|_| {
            release_memory();
            self.take_block(size)
        })?;
        let addresses = block.address..block.address + byte_count as u64;
        Ok(DeviceBuffer { allocation: Arc::new(Allocation { block, queue: self }), addresses })
    }

    fn take_block(&self, byte_count: usize) -> Result<Block> {
        let mut state = lock_mutex(&self.state);
        if state.pending.allocated_bytes > state.max_allocated_bytes {
            self.submit_pending_commands(&mut state);
        }
        state.pending.allocated_bytes += byte_count;
        if let Some(block) = state.pool.take_block(byte_count) {
            return Ok(block);
        }
        state.block_count += 1;
        let address = state.stream.allocate_block(byte_count)?;
        Ok(Block { address, byte_count, serial: state.block_count })
    }

    pub fn release_block(&self, block: Block) {
        lock_mutex(&self.released).push(block);
    }

    /// The copy runs before the recorded commands, none of which can access a new allocation.
    pub fn upload_buffer(&'static self, bytes: &[u8]) -> Result<DeviceBuffer> {
        let buffer = self.allocate_buffer(bytes.len())?;
        // SAFETY: the buffer has just been allocated with that size.
        unsafe { lock_mutex(&self.state).stream.upload_bytes(buffer.addresses.start, bytes)? };
        Ok(buffer)
    }

    /// Waits for the queue that owns `buffer`, and copies it to `bytes`.
    pub fn download_buffer(buffer: &DeviceBuffer, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(buffer.get_byte_count(), bytes.len(), "buffer and bytes differ in length");
        let queue = buffer.allocation.queue;
        let mut state = lock_mutex(&queue.state);
        queue.submit_pending_commands(&mut state);
        state.failure.clone().map_or(Ok(()), Err)?;
        // SAFETY: the buffer is live, and of that size.
        unsafe { state.stream.download_bytes(buffer.addresses.start, bytes) }
    }

    /// Records a command. The callers are this module's primitives, which pass what their kernels
    /// declare, in shapes that have been checked.
    pub fn record_command(
        &'static self,
        action: Action,
        mut arguments: Vec<Argument>,
    ) -> Result<()> {
        if let Action::Kernel { block_count: 0, .. } = action {
            return Ok(());
        }
        for argument in &mut arguments {
            // Streams are not ordered among themselves, so another queue's buffer is copied.
            if let Argument::Read(buffer) = argument
                && !self.owns_buffer(buffer)
            {
                let mut bytes = vec![0; buffer.get_byte_count()];
                Self::download_buffer(buffer, &mut bytes)?;
                *buffer = self.upload_buffer(&bytes)?;
            }
        }
        let mut state = lock_mutex(&self.state);
        let is_staged = |argument: &&Argument| matches!(argument, Argument::Staged(_));
        let new_bytes = arguments.iter().filter(is_staged).count() * MAX_STAGED_BYTES;
        let Submission { commands, staged_bytes, .. } = &state.pending;
        if commands.len() == MAX_COMMANDS || staged_bytes.len() + new_bytes > STAGING_BYTES {
            self.submit_pending_commands(&mut state);
        }
        state.push_command(action, &arguments);
        Ok(())
    }

    /// Holds `buffer` until the next submission, which skips its result unless it is held elsewhere.
    pub fn hold_speculatively(&self, buffer: DeviceBuffer) {
        lock_mutex(&self.state).pending.speculative.push(buffer);
    }

    /// Starts the recorded commands, and does not wait for them.
    pub fn submit_commands(&self) -> Result<()> {
        let mut state = lock_mutex(&self.state);
        self.submit_pending_commands(&mut state);
        state.failure.clone().map_or(Ok(()), Err)
    }

    fn submit_pending_commands(&self, state: &mut State) {
        let Submission { mut commands, staged_bytes, speculative, .. } =
            std::mem::take(&mut state.pending);
        drop(speculative);
        let released = std::mem::take(&mut *lock_mutex(&self.released));
        remove_dead_stores(&mut commands, released.iter().map(|block| block.address).collect());
        let idle = state.pool.exchange_blocks(released);
        let outcome = state.launch_commands(commands, &staged_bytes).and(state.free_blocks(idle));
        state.store_failure(outcome);
    }
}

impl State {
    fn get_staging_address(&self) -> u64 {
        self.reserved_address + (WORKSPACE_COUNT * WORKSPACE_BYTES) as u64
    }

    fn store_failure(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }

    fn free_blocks(&self, blocks: Vec<Block>) -> Result<()> {
        // SAFETY: these come from the pool, so nothing holds them and their commands are submitted.
        blocks.iter().try_for_each(|block| unsafe { self.stream.free_block(block.address) })
    }

    fn push_command(&mut self, action: Action, arguments: &[Argument]) {
        let (staging_address, pending) = (self.get_staging_address(), &mut self.pending);
        let mut accesses = Vec::new();
        let to_word = |(index, argument): (usize, &Argument)| {
            let (buffer, mode) = match argument {
                Argument::Word(word) => return *word,
                Argument::Staged(bytes) => {
                    let offset = pending.staged_bytes.len();
                    pending.staged_bytes.extend(bytes);
                    pending
                        .staged_bytes
                        .resize(offset + bytes.len().next_multiple_of(ALIGNMENT), 0);
                    return staging_address + offset as u64;
                }
                Argument::Read(buffer) => (buffer, Mode::Read),
                Argument::Write(buffer) => (buffer, Mode::Write),
                Argument::OptionalWrite(buffer) => (buffer, Mode::OptionalWrite(index)),
                Argument::ReadAndWrite(buffer) => (buffer, Mode::ReadAndWrite),
            };
            let allocation = buffer.allocation.block.address;
            accesses.push(Access { allocation, addresses: buffer.addresses.clone(), mode });
            buffer.addresses.start
        };
        let mut words = Vec::from_iter(arguments.iter().enumerate().map(to_word));
        if let Action::Product(_) = action {
            pending.product_count += 1;
            let offset = pending.product_count % WORKSPACE_COUNT * WORKSPACE_BYTES;
            let start = self.reserved_address + offset as u64;
            let addresses = start..start + WORKSPACE_BYTES as u64;
            accesses.push(Access { allocation: start, addresses, mode: Mode::Scratch });
            words.push(start);
        }
        pending.commands.push(Command { action, words, accesses });
    }

    fn launch_commands(&mut self, commands: Vec<Command>, staged_bytes: &[u8]) -> Result<()> {
        // SAFETY: `record_command` keeps the staged bytes within their buffer. The commands' allocations
        // are live or have only just been released, and a graph is of commands equal to these.
        unsafe {
            self.stream.upload_bytes(self.get_staging_address(), staged_bytes)?;
            if commands.len() < MIN_GRAPH_COMMANDS {
                return self.stream.execute_commands(&commands);
            }
            let index = self.history.iter().position(|(earlier, _)| *earlier == commands);
            // Another library's call can invalidate a capture, which then only costs speed.
            let graph = index
                .and_then(|index| self.history.remove(index))
                .and_then(|(_, graph)| graph.or_else(|| self.stream.capture_graph(&commands).ok()));
            match &graph {
                Some(graph) => self.stream.launch_graph(graph)?,
                None => self.stream.execute_commands(&commands)?,
            }
            self.history.push_front((commands, graph));
        }
        self.history.truncate(MAX_HISTORY_LENGTH);
        Ok(())
    }
}

/// A block in use.
pub(super) struct Allocation {
    pub block: Block,
    pub queue: &'static Queue,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.queue.release_block(self.block);
    }
}

/// A shared range of an allocation.
#[derive(Clone)]
pub(super) struct DeviceBuffer {
    pub allocation: Arc<Allocation>,
    pub addresses: Range<u64>,
}

impl DeviceBuffer {
    pub fn get_byte_count(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    pub fn slice_bytes(&self, bytes: Range<usize>) -> Self {
        let byte_count = self.get_byte_count();
        assert!(
            bytes.start <= bytes.end && bytes.end <= byte_count,
            "bytes {bytes:?} are outside 0..{byte_count}"
        );
        let start = self.addresses.start;
        Self { addresses: start + bytes.start as u64..start + bytes.end as u64, ..self.clone() }
    }
}
