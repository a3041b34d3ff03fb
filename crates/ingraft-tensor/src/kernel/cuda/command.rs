//! Recorded work, with dead-store elimination and dependency analysis by its memory accesses.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// One kernel launch or dense product. Equal commands do the same work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Command {
    pub action: Action,
    /// The arguments, each in the low bytes of a word.
    pub words: Vec<u64>,
    pub accesses: Vec<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Kernel {
        name: &'static str,
        block_count: usize,
        shared_bytes: usize,
    },
    /// Its words are the two factors, the result in `f32` and in `bf16`, and a workspace.
    Product(Product),
}

/// A product of m × k by k × n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Product {
    /// m, k and n.
    pub sizes: [usize; 3],
    /// For each factor, whether it is stored transposed.
    pub transposed: [bool; 2],
    /// For each factor, the entries between its stored rows.
    pub strides: [usize; 2],
    pub has_bf16_factors: bool,
}

/// Bytes of one allocation that a command accesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub allocation: u64,
    pub addresses: Range<u64>,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Read,
    Write,
    /// A write that is skipped if the word at this index is null.
    OptionalWrite(usize),
    ReadAndWrite,
    /// Memory whose contents matter to no other command.
    Scratch,
}

/// Drops the results that no command reads and that are in `released` allocations, and the commands
/// that have no other result.
pub(super) fn remove_dead_stores(commands: &mut Vec<Command>, mut released: HashSet<u64>) {
    commands.reverse();
    commands.retain_mut(|Command { words, accesses, .. }| {
        let is_live = |access: &Access| !released.contains(&access.allocation);
        let is_result = |access: &&Access| !matches!(access.mode, Mode::Read | Mode::Scratch);
        if !accesses.iter().filter(is_result).any(is_live) {
            return false;
        }
        accesses.retain(|access| match access.mode {
            Mode::OptionalWrite(index) if !is_live(access) => {
                words[index] = 0;
                false
            }
            _ => true,
        });
        for access in accesses.iter().filter(|a| matches!(a.mode, Mode::Read | Mode::ReadAndWrite))
        {
            released.remove(&access.allocation);
        }
        true
    });
    commands.reverse();
}

/// For each command, the earlier ones that it must wait for, without those implied by the others.
pub(super) fn find_dependencies(commands: &[Command]) -> Vec<Vec<usize>> {
    let mut history: HashMap<u64, Vec<(usize, &Access)>> = HashMap::new();
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    let find_direct = |(index, command): (usize, _)| {
        let (Command { accesses, .. }, mut conflicts): (&Command, _) =
            (command, vec![false; index]);
        for access in accesses {
            let earlier = history.entry(access.allocation).or_default();
            for &(other_index, other) in earlier.iter().filter(|other| other.0 < index) {
                conflicts[other_index] |= (access.mode, other.mode) != (Mode::Read, Mode::Read)
                    && access.addresses.start < other.addresses.end
                    && other.addresses.start < access.addresses.end;
            }
            earlier.push((index, access));
        }
        let (mut direct, mut reached) = (Vec::new(), vec![false; index]);
        for other in (0..index).rev() {
            if conflicts[other] && !reached[other] {
                direct.push(other);
                reached[other] = true;
                reached.iter_mut().zip(&ancestors[other]).for_each(|(own, other)| *own |= other);
            }
        }
        ancestors.push(reached);
        direct
    };
    commands.iter().enumerate().map(find_direct).collect()
}

#[cfg(test)]
mod tests {
    use super::Mode::*;
    use super::*;

    /// Each access is an allocation, the index of one of its bytes, and a mode.
    fn build_command(accesses: &[(u64, u64, Mode)]) -> Command {
        let to_access = |&(allocation, byte, mode)| {
            let start = 10 * allocation + byte;
            Access { allocation, addresses: start..start + 1, mode }
        };
        Command {
            action: Action::Kernel { name: "", block_count: 1, shared_bytes: 0 },
            words: vec![7; 2],
            accesses: accesses.iter().map(to_access).collect(),
        }
    }

    #[test]
    fn only_unread_results_in_released_memory_are_removed() {
        let mut commands = vec![
            build_command(&[(1, 0, OptionalWrite(0)), (2, 0, OptionalWrite(1))]),
            build_command(&[(2, 0, Read), (3, 0, Write), (9, 0, Scratch)]),
            build_command(&[(1, 0, Read), (4, 0, ReadAndWrite)]),
        ];
        let last = commands[2].clone();
        remove_dead_stores(&mut commands, [1, 2, 3].into());
        assert_eq!(commands[0].words, [7, 0]);
        assert_eq!(commands[1..], [last]);
    }

    #[test]
    fn commands_depend_on_conflicting_accesses_only() {
        let commands = [
            build_command(&[(1, 0, Write)]),
            build_command(&[(1, 1, Write)]),
            build_command(&[(1, 0, Read), (2, 0, Write)]),
            build_command(&[(1, 0, Read), (1, 1, Read)]),
            build_command(&[(1, 0, ReadAndWrite)]),
        ];
        assert_eq!(find_dependencies(&commands), [vec![], vec![], vec![0], vec![1, 0], vec![3, 2]]);
    }
}
