/**
 * The system calls that Node lacks, and every call that changes a task's files or signals a process.
 * They are members of one object so that a test can stand between the agent and the kernel.
 */
import fs from 'node:fs';
import { getSystemErrorMap } from 'node:util';
import koffi from 'koffi';
import { type Name, toKernel } from './names.js';

const libc = koffi.load(null);
const ARM = process.arch === 'arm64';

export const AT_FDCWD = -100;
export const O_PATH = 0o10000000;
export const O_CLOEXEC = 0o2000000;

type Argument = number | bigint | Name | null;
export type Call = (...args: Argument[]) => number;

export function bind(prototype: string): Call {
  return libc.func(prototype) as Call;
}

/** By number, for calls that older C libraries do not wrap. */
function bindSyscall(number: number, parameters: string): Call {
  const call = bind(`long syscall(long, ${parameters})`);
  return call.bind(null, number);
}

const openat2 = bindSyscall(437, 'int, const char *, void *, size_t');
const statx = bindSyscall(ARM ? 291 : 332, 'int, const char *, int, uint32_t, void *');
const getdents = bindSyscall(ARM ? 61 : 217, 'int, void *, size_t');
const renameat2 = bindSyscall(ARM ? 276 : 316, 'int, const char *, int, const char *, uint32_t');
const pidfdOpen = bindSyscall(434, 'int, uint32_t');
const pidfdSendSignal = bindSyscall(424, 'int, int, void *, uint32_t');
const close = bind('int close(int)');
const unlinkat = bind('int unlinkat(int, const char *, int)');
const mkdirat = bind('int mkdirat(int, const char *, uint32_t)');
const readlinkat = bind('long readlinkat(int, const char *, void *, size_t)');
const fcntl = bind('int fcntl(int, int, long)');
const flock = bind('int flock(int, int)');
const lseek = bind('int64_t lseek(int, int64_t, int)');
const fallocate = bind('int fallocate(int, int, int64_t, int64_t)');
const futimens = bind('int futimens(int, void *)');
const fgetxattr = bind('long fgetxattr(int, const char *, void *, size_t)');
const fsetxattr = bind('int fsetxattr(int, const char *, void *, size_t, int)');
const fremovexattr = bind('int fremovexattr(int, const char *)');

const openHow = new BigUint64Array(3);
const openHowWords = new Uint32Array(openHow.buffer);
const openHowBytes = Buffer.from(openHow.buffer);
const UTIME_OMIT = (1n << 30n) - 2n;
const PUNCH_HOLE_KEEP_SIZE = 3;

/** A result, or the negated errno: failing is ordinary here, and an exception costs more than the call. */
export function withErrno(result: number): number {
  return result < 0 ? -koffi.errno() : result;
}

/** Throws a failure in the form that Node's own have. */
export function check(result: number, action: string, name = ''): number {
  if (result >= 0) {
    return result;
  }
  const [code, text] = getSystemErrorMap().get(result) ?? [`errno ${-result}`, 'system error'];
  throw Object.assign(new Error(`${code}: ${text}, ${action}${name && ` '${name}'`}`), { code });
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

/** These only look. Each returns a negated errno on failure. */
export const look = {
  open(directory: number, path: string, flags: number, resolve: number, mode = 0): number {
    openHowWords[0] = flags | O_CLOEXEC;
    openHowWords[2] = mode;
    openHowWords[4] = resolve;
    return withErrno(openat2(directory, toKernel(path), openHowBytes, openHowBytes.length));
  },
  close: (fd: number): number => close(fd),
  stat: (directory: number, path: string, flags: number, into: Buffer): number =>
    withErrno(statx(directory, toKernel(path), flags, 0xfff, into)),
  list: (fd: number, into: Buffer): number => withErrno(getdents(fd, into, into.length)),
  readLink: (directory: number, path: string, into: Buffer): number =>
    withErrno(readlinkat(directory, toKernel(path), into, into.length)),
  control: (fd: number, command: number, value: number): number => withErrno(fcntl(fd, command, value)),
  lock: (fd: number, operation: number): number => withErrno(flock(fd, operation)),
  seek: (fd: number, offset: number, whence: number): number => withErrno(lseek(fd, offset, whence)),
  attribute: (fd: number, name: string, into: Buffer): number => withErrno(fgetxattr(fd, name, into, into.length)),
  openProcess: (pid: number): number => withErrno(pidfdOpen(pid, 0)),
};

/** These change something. Those that return a number return a negated errno on failure; the rest throw. */
export const sys = {
  create: (directory: number, name: string, resolve: number, mode: number): number =>
    look.open(directory, name, fs.constants.O_RDWR | fs.constants.O_CREAT | fs.constants.O_EXCL, resolve, mode),
  makeFolder: (directory: number, name: string, mode: number): number =>
    withErrno(mkdirat(directory, toKernel(name), mode)),
  unlink: (directory: number, name: string, flags: number): number =>
    withErrno(unlinkat(directory, toKernel(name), flags)),
  rename: (from: number, name: string, to: number, newName: string, flags: number): number =>
    withErrno(renameat2(from, toKernel(name), to, toKernel(newName), flags)),
  punch: (fd: number, offset: number, length: number): number =>
    withErrno(fallocate(fd, PUNCH_HOLE_KEEP_SIZE, offset, length)),
  setMtime(fd: number, ns: bigint): number {
    const fraction = ((ns % 1_000_000_000n) + 1_000_000_000n) % 1_000_000_000n;
    const times = new BigInt64Array([0n, UTIME_OMIT, (ns - fraction) / 1_000_000_000n, fraction]);
    return withErrno(futimens(fd, Buffer.from(times.buffer)));
  },
  setAttribute: (fd: number, name: string, value: Buffer | undefined): number =>
    withErrno(value ? fsetxattr(fd, name, value, value.length, 0) : fremovexattr(fd, name)),
  signal: (pidfd: number, signal: number): number => withErrno(pidfdSendSignal(pidfd, signal, null, 0)),
  write(fd: number, bytes: Buffer, position: number | null): void {
    for (let done = 0; done < bytes.length; ) {
      done += fs.writeSync(fd, bytes, done, bytes.length - done, position === null ? null : position + done);
    }
  },
  setLength: (fd: number, lengthBytes: number): void => fs.ftruncateSync(fd, lengthBytes),
  setOwner: (fd: number, uid: number, gid: number): void => fs.fchownSync(fd, uid, gid),
  /** Through /proc, because fchmod refuses a descriptor opened with O_PATH. */
  setMode: (fd: number, mode: number): void => fs.chmodSync(`/proc/self/fd/${fd}`, mode),
  sync: (fd: number): void => fs.fsyncSync(fd),
};
