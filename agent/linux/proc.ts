/** Reads single processes from /proc. One can end at any instant, so none of this throws for a missing one. */
import fs from 'node:fs';
import type { OpenFile, Process } from '../model/process.js';
import { Dir } from './dir.js';
import { using } from './file.js';
import { fromKernel } from './names.js';
import { statThrough } from './stat.js';
import { AT_FDCWD, look, O_CLOEXEC } from './sys.js';

const PF_KTHREAD = 0x200000;
const DELETED = ' (deleted)';
/** A JVM's class path alone can take hundreds of kilobytes. */
const MAX_TEXT_BYTES = 4 * 2 ** 20;
/** The clock ticks of /proc are hundredths of a second on x86-64 and arm64. */
export const TICK_MS = 10;

const scratch = Buffer.from(new ArrayBuffer(8192));

/** Undefined for a process that has ended, a kernel thread, and a thread that is not the first of its process. */
export function readProcess(pid: number): Process | undefined {
  const text = readSmall(`/proc/${pid}/stat`);
  // The command name comes before these, in brackets, and may hold anything.
  const fields = text?.slice(text.lastIndexOf(')') + 2).split(' ');
  if (!fields || Number(fields[6]) & PF_KTHREAD || fields[35] === '-1') {
    return undefined;
  }
  // A process whose first thread has left looks like a zombie while the others run on.
  const leaderLeft = fields[0] === 'Z' || fields[0] === 'X';
  if (leaderLeft && Number(fields[17]) <= 1) {
    return undefined;
  }
  const thread = leaderLeft ? numbersIn(`/proc/${pid}/task`).at(-1) : undefined;
  const folder = thread === undefined ? `/proc/${pid}/fd` : `/proc/${pid}/task/${thread}/fd`;
  return {
    pid,
    startTicks: Number(fields[19]),
    parent: Number(fields[1]),
    group: Number(fields[2]),
    session: Number(fields[3]),
    outputs: [`${folder}/1`, `${folder}/2`].flatMap(openFileAt),
    directory: statThrough(`/proc/${pid}/cwd`)?.inode,
  };
}

export function listPids(): number[] {
  return numbersIn('/proc');
}

/** The pid that the kernel gave out last. */
export function newestPid(): number {
  return Number(readSmall('/proc/loadavg')?.split(' ')[4]);
}

export function uptimeTicks(): number {
  return (Number.parseFloat(readSmall('/proc/uptime') ?? '') * 1000) / TICK_MS;
}

export function descriptorsOf(pid: number): number[] {
  return numbersIn(`/proc/${pid}/fd`);
}

/** The regular files that a process has open: on the given descriptors, or else on any. */
export function openFiles(pid: number, fds = descriptorsOf(pid)): OpenFile[] {
  return fds.flatMap((fd) => openFileAt(`/proc/${pid}/fd/${fd}`));
}

export function isForWriting(file: OpenFile): boolean {
  return (flagsOf(file.descriptor) & 3) !== 0;
}

export function closesOnExec(pid: number, fd: number): boolean {
  return (flagsOf(`/proc/${pid}/fd/${fd}`) & O_CLOEXEC) !== 0;
}

/** The real and the effective uid. */
export function uidsOf(pid: number): number[] {
  return (
    /^Uid:\s+(\d+)\s+(\d+)/m
      .exec(readSmall(`/proc/${pid}/status`) ?? '')
      ?.slice(1)
      .map(Number) ?? []
  );
}

export function linkOf(pid: number, name: 'cwd' | 'exe'): string | undefined {
  return readLink(`/proc/${pid}/${name}`);
}

export function commandLine(pid: number): string[] {
  return readList(`/proc/${pid}/cmdline`);
}

export function environment(pid: number): Map<string, string> {
  const split = (entry: string): [string, string] => [
    entry.slice(0, entry.indexOf('=')),
    entry.slice(entry.indexOf('=') + 1),
  ];
  return new Map(readList(`/proc/${pid}/environ`).map(split));
}

function openFileAt(descriptor: string): OpenFile[] {
  const stat = statThrough(descriptor);
  const target = stat?.type === 'file' ? readLink(descriptor) : undefined;
  if (!stat || target === undefined) {
    return [];
  }
  const unlinked = stat.links === 0;
  const path = unlinked && target.endsWith(DELETED) ? target.slice(0, -DELETED.length) : target;
  return [{ descriptor, device: stat.device, inode: stat.inode, path, unlinked }];
}

function flagsOf(descriptor: string): number {
  const flags = /^flags:\s+(\d+)/m.exec(readSmall(descriptor.replace('/fd/', '/fdinfo/')) ?? '')?.[1];
  return Number.parseInt(flags ?? '0', 8);
}

function readLink(path: string): string | undefined {
  const length = look.readLink(AT_FDCWD, path, scratch);
  return length < 0 ? undefined : fromKernel(scratch, 0, length);
}

function numbersIn(path: string): number[] {
  try {
    return (
      using(Dir.open(path), (dir) => [...dir.entries()].map(({ name }) => Number(name)).filter(Number.isInteger)) ?? []
    );
  } catch {
    return [];
  }
}

function readSmall(path: string): string | undefined {
  return readText(path, 'latin1', scratch.length);
}

function readList(path: string): string[] {
  return readText(path, 'utf8', MAX_TEXT_BYTES)?.replace(/\0$/, '').split('\0') ?? [];
}

function readText(path: string, encoding: BufferEncoding, maxBytes: number): string | undefined {
  const fd = look.open(AT_FDCWD, path, fs.constants.O_RDONLY, 0);
  if (fd < 0) {
    return undefined;
  }
  try {
    let buffer: Buffer = scratch;
    let length = fs.readSync(fd, buffer, 0, buffer.length, 0);
    while (length === buffer.length && length < maxBytes) {
      buffer = Buffer.allocUnsafe(Math.min(length * 8, maxBytes));
      length = fs.readSync(fd, buffer, 0, buffer.length, 0);
    }
    return length === 0 ? undefined : buffer.toString(encoding, 0, length);
  } catch {
    return undefined;
  } finally {
    look.close(fd);
  }
}
