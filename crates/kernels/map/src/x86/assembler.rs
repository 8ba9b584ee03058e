//! A list of instructions and labels, which can be encoded or printed.

use std::fmt::Write;

use iced_x86::{Code, Encoder, FastFormatter, IcedError, Instruction, MemoryOperand, Register};

use tremula_kernel::Level;

use crate::lane::Group;

/// The register that holds the table of constants.
pub(super) const CONSTANTS: Register = Register::RCX;

#[derive(Clone, Copy)]
pub(super) struct Label(usize);

enum Line {
    Instruction(Instruction),
    /// A jump or call with a 32-bit displacement.
    Branch(Code, Label),
    Label(Label),
}

pub(super) struct Assembler {
    pub level: Level,
    lines: Vec<Line>,
    label_names: Vec<&'static str>,
}

/// Appends an instruction: `emit!(assembler, Add_rm64_imm32, Register::RAX, 8)`, or with the code
/// in parentheses if it is computed.
macro_rules! emit {
    ($assembler:expr, $code:ident $(, $operand:expr)*) => {
        emit!($assembler, (iced_x86::Code::$code) $(, $operand)*)
    };
    ($assembler:expr, ($code:expr)) => { $assembler.push(Ok(iced_x86::Instruction::with($code))) };
    ($assembler:expr, ($code:expr), $a:expr) => { $assembler.push(iced_x86::Instruction::with1($code, $a)) };
    ($assembler:expr, ($code:expr), $a:expr, $b:expr) => { $assembler.push(iced_x86::Instruction::with2($code, $a, $b)) };
    ($assembler:expr, ($code:expr), $a:expr, $b:expr, $c:expr) => {
        $assembler.push(iced_x86::Instruction::with3($code, $a, $b, $c))
    };
    ($assembler:expr, ($code:expr), $a:expr, $b:expr, $c:expr, $d:expr) => {
        $assembler.push(iced_x86::Instruction::with4($code, $a, $b, $c, $d))
    };
}
pub(super) use emit;

pub(super) fn address(base: Register, offset: usize) -> MemoryOperand {
    indexed(base, Register::None, 1, offset)
}

pub(super) fn indexed(
    base: Register,
    index: Register,
    scale: usize,
    offset: usize,
) -> MemoryOperand {
    MemoryOperand::with_base_index_scale_displ_size(
        base,
        index,
        scale as u32,
        offset as i64,
        (offset != 0).into(),
    )
}

/// The smallest start of a vector register that holds this many bytes.
pub(super) fn sized(register: Register, bytes: usize) -> Register {
    let first = match bytes {
        ..=16 => Register::XMM0,
        17..=32 => Register::YMM0,
        _ => Register::ZMM0,
    };
    // The three sizes are numbered one after another, with 32 of each.
    first + (register as u32 - Register::XMM0 as u32) % 32
}

impl Assembler {
    pub fn new(level: Level) -> Self {
        Self {
            level,
            lines: Vec::new(),
            label_names: Vec::new(),
        }
    }

    pub fn is_wide(&self) -> bool {
        self.level == Level::Avx512
    }

    /// The first of a pair for AVX2, and the second for AVX-512.
    pub fn pick(&self, codes: [Code; 2]) -> Code {
        codes[usize::from(self.is_wide())]
    }

    pub fn vector_bytes(&self) -> usize {
        self.level.lanes() * size_of::<u32>()
    }

    pub fn vector(&self, index: usize) -> Register {
        sized(Register::XMM0 + index as u32, self.vector_bytes())
    }

    /// Has the last instruction touch only the lanes that `mask` sets, and perhaps zero the rest.
    pub fn mask_last(&mut self, mask: Register, zeroes: bool) {
        if let Some(Line::Instruction(instruction)) = self.lines.last_mut() {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroes);
        }
    }

    pub fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        self.lines.push(Line::Instruction(
            instruction.expect("operands suit the instruction"),
        ));
    }

    pub fn label(&mut self, name: &'static str) -> Label {
        self.label_names.push(name);
        Label(self.label_names.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.lines.push(Line::Label(label));
    }

    pub fn branch(&mut self, code: Code, target: Label) {
        self.lines.push(Line::Branch(code, target));
    }

    /// Puts what `emit` appends before everything else.
    pub fn prepend(&mut self, emit: impl FnOnce(&mut Self)) {
        let rest = self.lines.len();
        emit(self);
        self.lines.rotate_left(rest);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut encoder =
            Encoder::try_with_capacity(64, 8 * self.lines.len()).expect("a valid mode");
        let (mut length, mut targets, mut branches) =
            (0, vec![0; self.label_names.len()], Vec::new());
        let mut encode = |instruction: &Instruction| {
            encoder.encode(instruction, 0).expect("a valid instruction")
        };
        for line in &self.lines {
            match *line {
                Line::Instruction(instruction) => length += encode(&instruction),
                Line::Branch(code, target) => {
                    length += encode(&Instruction::with_branch(code, 0).expect("a near branch"));
                    branches.push((length, target));
                }
                Line::Label(label) => targets[label.0] = length,
            }
        }
        let mut bytes = encoder.take_buffer();
        for (end, target) in branches {
            let displacement = targets[target.0] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&displacement.to_le_bytes());
        }
        bytes
    }

    pub fn listing(&self, constants: &[Group]) -> String {
        let mut formatter = FastFormatter::new();
        formatter
            .options_mut()
            .set_space_after_operand_separator(true);
        formatter.options_mut().set_use_hex_prefix(true);
        let name = |label: Label| format!("{}_{}", self.label_names[label.0], label.0);
        let mut text = String::new();
        for line in &self.lines {
            let mut code = String::new();
            match *line {
                Line::Instruction(instruction) => {
                    formatter.format(&instruction, &mut code);
                    if instruction.memory_base() == CONSTANTS {
                        let word = constants
                            [instruction.memory_displacement64() as usize / size_of::<Group>()]
                        .0[0];
                        code = format!("{code:<48}; {word:#010x}, {:?}", f32::from_bits(word));
                    }
                }
                Line::Branch(branch, target) => {
                    formatter.format(
                        &Instruction::with_branch(branch, 0).expect("a near branch"),
                        &mut code,
                    );
                    code = format!(
                        "{} {}",
                        code.split(' ').next().unwrap_or_default(),
                        name(target)
                    );
                }
                Line::Label(label) => {
                    let _ = writeln!(text, "{}:", name(label));
                    continue;
                }
            }
            let _ = writeln!(text, "    {code}");
        }
        text
    }
}
