//! The pickle opcodes, interpreted as the construction of inert objects.

use std::collections::HashMap;

use super::{Class, DAMAGED, Object, ObjectId, Pickle, resolve_class};
use crate::io::{Parsed, require};

/// The maximum number of open containers. Real files open about five.
const MAX_DEPTH: usize = 1000;

struct Unpickler<'a> {
    input: &'a [u8],
    pickle: Pickle<'a>,
    stack: Vec<ObjectId>,
    marks: Vec<usize>,
    memo: HashMap<usize, ObjectId>,
}

impl<'a> Unpickler<'a> {
    fn read_bytes(&mut self, length: usize) -> Parsed<&'a [u8]> {
        Ok(self.input.split_off(..length).ok_or(DAMAGED)?)
    }

    /// An unsigned little-endian integer of `width` bytes.
    fn read_unsigned(&mut self, width: usize) -> Parsed<usize> {
        let bytes = self.read_bytes(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their length of `width` bytes.
    fn read_prefixed(&mut self, width: usize) -> Parsed<&'a [u8]> {
        self.read_unsigned(width).and_then(|length| self.read_bytes(length))
    }

    fn read_line(&mut self) -> Parsed<&'a [u8]> {
        let length = self.input.iter().position(|&byte| byte == b'\n').ok_or(DAMAGED)?;
        Ok(&self.read_bytes(length + 1)?[..length])
    }

    fn peek_top(&self) -> Parsed<ObjectId> {
        Ok(*self.stack.last().ok_or(DAMAGED)?)
    }

    /// The last `count` objects of the stack, or with no count those above the last mark.
    fn pop_objects(&mut self, count: Option<usize>) -> Parsed<Vec<ObjectId>> {
        let start = match count {
            Some(count) => self.stack.len().checked_sub(count),
            None => self.marks.pop().filter(|&mark| mark <= self.stack.len()),
        };
        Ok(self.stack.split_off(start.ok_or(DAMAGED)?))
    }

    /// Pops objects, and adds them to the container below them or sets them as its state.
    fn extend_top(&mut self, count: Option<usize>) -> Parsed<()> {
        let (new_items, ObjectId(top)) = (self.pop_objects(count)?, self.peek_top()?);
        match &mut self.pickle.objects[top] {
            Object::List(items) | Object::Dict(items) => items.extend(new_items),
            Object::Instance { state, .. } => *state = new_items.first().copied(),
            _ => return Err(DAMAGED.into()),
        }
        Ok(())
    }

    /// Interprets one opcode, and returns the object that it creates, if any.
    fn interpret_opcode(&mut self, opcode: u8) -> Parsed<Option<Object<'a>>> {
        Ok(Some(match opcode {
            b'N' => Object::None,
            b'G' => Object::Float(f64::from_be_bytes(self.read_bytes(8)?.try_into()?)),
            0x88 | 0x89 => Object::Integer((opcode == 0x88).into()),
            b'K' => Object::Integer(self.read_unsigned(1)? as i64),
            b'M' => Object::Integer(self.read_unsigned(2)? as i64),
            b'J' => Object::Integer((self.read_unsigned(4)? as i32).into()),
            0x8a => {
                let bytes = self.read_prefixed(1)?;
                require!(bytes.len() <= 8, "the pickle holds an integer of over 64 bits");
                let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
                Object::Integer(
                    bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte)),
                )
            }
            b'U' | b'C' | 0x8c => Object::Bytes(self.read_prefixed(1)?),
            b'T' | b'B' | b'X' => Object::Bytes(self.read_prefixed(4)?),
            0x8d | 0x8e | 0x96 => Object::Bytes(self.read_prefixed(8)?),
            b')' | b']' | 0x8f => Object::List(Vec::new()),
            b'}' => Object::Dict(Vec::new()),
            b't' => Object::List(self.pop_objects(None)?),
            0x85..=0x87 => Object::List(self.pop_objects(Some(usize::from(opcode - 0x84)))?),
            b'c' => Object::Class(resolve_class(self.read_line()?, self.read_line()?)?),
            0x93 => {
                let names = self.pop_objects(Some(2))?;
                let [module, name] = [0, 1].map(|index| self.pickle.get_literal(names[index]));
                Object::Class(resolve_class(module?, name?)?)
            }
            b'R' | 0x81 => {
                let call = self.pop_objects(Some(2))?;
                match self.pickle.objects[call[0].0] {
                    Object::Class(Class::List) => Object::List(Vec::new()),
                    Object::Class(Class::Dict) => Object::Dict(Vec::new()),
                    Object::Class(class) => {
                        Object::Instance { class, arguments: call[1], state: None }
                    }
                    _ => return Err(DAMAGED.into()),
                }
            }
            _ => return self.update_stack(opcode).map(|()| None),
        }))
    }

    /// Interprets an opcode that creates no object.
    fn update_stack(&mut self, opcode: u8) -> Parsed<()> {
        let index_width = if matches!(opcode, b'q' | b'h') { 1 } else { 4 };
        match opcode {
            0x80 => drop(self.read_bytes(1)?),
            0x95 => drop(self.read_bytes(8)?),
            // A persistent id stands for its object, and a read-only buffer for its bytes.
            b'Q' | 0x98 => {}
            b'(' => {
                require!(
                    self.marks.len() < MAX_DEPTH,
                    "the pickle nests beyond the limit of {MAX_DEPTH}"
                );
                self.marks.push(self.stack.len());
            }
            b'a' | b'b' => self.extend_top(Some(1))?,
            b's' => self.extend_top(Some(2))?,
            b'e' | b'u' | 0x90 => self.extend_top(None)?,
            b'q' | b'r' | 0x94 => {
                let index =
                    if opcode == 0x94 { self.memo.len() } else { self.read_unsigned(index_width)? };
                self.memo.insert(index, self.peek_top()?);
            }
            b'h' | b'j' => {
                let index = self.read_unsigned(index_width)?;
                self.stack.push(*self.memo.get(&index).ok_or(DAMAGED)?);
            }
            _ => {
                return Err(format!(
                    "is not a pickle of plain data in protocol 2 to 5 (opcode {opcode:#04x})"
                )
                .into());
            }
        }
        Ok(())
    }
}

pub(super) fn unpickle_bytes(input: &[u8]) -> Parsed<Pickle<'_>> {
    let pickle = Pickle { objects: Vec::new(), input_length: input.len(), root: ObjectId(0) };
    let mut unpickler =
        Unpickler { input, pickle, stack: Vec::new(), marks: Vec::new(), memo: HashMap::new() };
    loop {
        let opcode = unpickler.read_bytes(1)?[0];
        if opcode == b'.' {
            return Ok(Pickle { root: unpickler.peek_top()?, ..unpickler.pickle });
        }
        if let Some(object) = unpickler.interpret_opcode(opcode)? {
            unpickler.stack.push(ObjectId(unpickler.pickle.objects.len()));
            unpickler.pickle.objects.push(object);
        }
    }
}
