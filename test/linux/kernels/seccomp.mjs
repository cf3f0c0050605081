// A seccomp filter that makes chosen system calls fail, in this process and in all that it starts.
// As a command: seccomp.mjs ERRNO CALL[,CALL...] PROGRAM [ARGUMENT...]
import { spawnSync } from 'node:child_process';
import { constants } from 'node:os';
import koffi from 'koffi';

const NUMBERS = {
  openat2: { x64: 437, arm64: 437 },
  pidfd_open: { x64: 434, arm64: 434 },
  pidfd_send_signal: { x64: 424, arm64: 424 },
  statx: { x64: 332, arm64: 291 },
  name_to_handle_at: { x64: 303, arm64: 264 },
  renameat2: { x64: 316, arm64: 276 },
  fallocate: { x64: 285, arm64: 47 },
  unlinkat: { x64: 263, arm64: 35 },
  flock: { x64: 73, arm64: 32 },
  kill: { x64: 62, arm64: 129 },
  seccomp: { x64: 317, arm64: 277 },
};
const LOAD_WORD = 0x20;
const JUMP_IF_EQUAL = 0x15;
const RETURN = 0x06;
const ALLOW = 0x7fff0000;
const FAIL_WITH_ERRNO = 0x50000;
const PR_SET_NO_NEW_PRIVS = 38;
const SET_MODE_FILTER = 1;
const ON_ALL_THREADS = 1;

export function refuse(calls, errno) {
  const instructions = [
    { code: LOAD_WORD, value: 0 },
    ...calls.flatMap((call) => [
      { code: JUMP_IF_EQUAL, skipIfFalse: 1, value: NUMBERS[call][process.arch] },
      { code: RETURN, value: FAIL_WITH_ERRNO + constants.errno[errno] },
    ]),
    { code: RETURN, value: ALLOW },
  ];
  const filter = Buffer.alloc(8 * instructions.length);
  for (const [position, { code, skipIfFalse = 0, value }] of instructions.entries()) {
    filter.writeUInt16LE(code, 8 * position);
    filter.writeUInt8(skipIfFalse, 8 * position + 3);
    filter.writeUInt32LE(value, 8 * position + 4);
  }
  const libc = koffi.load(null);
  const program = koffi.pointer(koffi.struct({ length: 'uint16_t', filter: 'void *' }));
  const syscall = libc.func('syscall', 'long', ['long', 'long', 'long', program]);
  if (process.geteuid() !== 0) {
    libc.func('int prctl(int, long, long, long, long)')(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  }
  const length = instructions.length;
  if (syscall(NUMBERS.seccomp[process.arch], SET_MODE_FILTER, ON_ALL_THREADS, { length, filter }) !== 0) {
    throw new Error(`the seccomp filter was refused with errno ${koffi.errno()}`);
  }
}

if (process.argv[1] === import.meta.filename) {
  const [errno, calls, program, ...args] = process.argv.slice(2);
  refuse(calls.split(','), errno);
  process.exitCode = spawnSync(program, args, { stdio: 'inherit' }).status ?? 1;
}
