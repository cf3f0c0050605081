/** The evidence that a process is a task's. It serves both sides: it makes an offender, and it spares a neighbour. */
import path from 'node:path';
import { isSamePlace, locateOpen } from '../layouts/places.js';
import { commandLine, inputPipe, isForWriting, linkOf, TICK_MS, uidsOf, uptimeTicks } from '../linux/proc.js';
import type { Claim, PidFile } from '../model/layout.js';
import { isLog, type Measurement, type TaskFile } from '../model/measurement.js';
import type { OpenFile, Process, Processes } from '../model/process.js';
import { sizeOf } from '../policy/sizes.js';

/** A pid file is written just after its process starts. File times and /proc's are both coarse. */
const START_SLACK_MS = 2000;
const COPIERS = /^(tee|cat|busybox|coreutils)( \(deleted\))?$/;

export function claimsOn(measured: Measurement, processes: Processes, hasWriter: () => boolean): Claim[] {
  const layout = measured.parts[0]?.layout;
  const byLayout = layout?.claims?.(measured, processes, hasWriter);
  if (byLayout) {
    return byLayout;
  }
  const pidFile = layout?.pidFile?.(measured);
  const byOutput = claimsByOutput(measured, processes);
  return [...byOutput, ...claimsByPipe(byOutput, processes), ...(pidFile ? claimByPidFile(pidFile, processes) : [])];
}

/** A task can hard-link someone else's stdout into its own directory, so with two names the path must agree too. */
export function isOpenFile(open: OpenFile, file: TaskFile): boolean {
  if (file.watchedPath !== undefined) {
    return open.path === file.watchedPath;
  }
  if (open.inode !== file.stat.inode || open.device !== file.stat.device) {
    return false;
  }
  const found = file.stat.links > 1 ? locateOpen(file.place.layout, open)?.place : file.place;
  return found !== undefined && isSamePlace(found, file.place);
}

/**
 * The processes whose stdout or stderr is one of the task's files. With a log that is proof. With another file it is
 * proof only if that is the largest: an operator's `grep … >notes` is not the task, but a log renamed under its writer is.
 */
function claimsByOutput({ files }: Measurement, processes: Processes): Claim[] {
  const claims: Claim[] = [];
  const reread = new Map<number, Process | undefined>();
  for (const file of files) {
    const writes = (process: Process): OpenFile[] => process.outputs.filter((output) => isOpenFile(output, file));
    const writers = processes.writingTo(file.stat.inode).filter((process) => writes(process).length > 0);
    for (const known of writers) {
      // A new process may have inherited the log from an old one, whose redirection the table has missed.
      const parent = writers.some(({ pid }) => pid === known.parent) ? undefined : processes.ifRedirected(known.parent);
      if (parent && writes(parent).length > 0) {
        writers.push(parent);
      }
      const process = reread.get(known.pid) ?? processes.reread(known.pid);
      reread.set(known.pid, process);
      // It may have moved on to the next of its rotations since the table was read.
      const hasMoved = process !== undefined && writes(process).length === 0;
      const written = process && (hasMoved ? files : [file]).find((one) => isOutputOf(process, one));
      if (written) {
        claims.push({ process, proof: isProof(written, files) ? 'output' : 'none', file: written });
      }
    }
  }
  return claims;
}

function isOutputOf({ outputs }: Process, file: TaskFile): boolean {
  return outputs.some((output) => isOpenFile(output, file) && isForWriting(output));
}

function isProof(file: TaskFile, files: readonly TaskFile[]): boolean {
  const isLargest = (): boolean => files.every((other) => sizeOf(other.stat) <= sizeOf(file.stat));
  return isLog(file) || file.mayBeLog === 'on evidence' || isLargest();
}

/** Those that write to the stdin of a `tee` or a `cat` that writes a log. */
function claimsByPipe(writers: readonly Claim[], processes: Processes): Claim[] {
  const chain = writers.filter(({ proof }) => proof === 'output');
  const direct = chain.length;
  const followed = new Set<number>();
  for (const { process: copier, file } of chain) {
    const pipe = copiesItsInput(copier) ? inputPipe(copier.pid) : undefined;
    if (pipe === undefined || followed.has(pipe)) {
      continue;
    }
    followed.add(pipe);
    const feeders = processes.writingTo(pipe).flatMap(({ pid }) => processes.reread(pid) ?? []);
    for (const process of feeders.filter(({ pipes }) => pipes.includes(pipe))) {
      chain.push({ process, proof: 'output', file });
    }
  }
  return chain.slice(direct);
}

export function copiesItsInput({ pid, name }: Process): boolean {
  if ((name !== 'tee' && name !== 'cat') || !COPIERS.test(path.basename(linkOf(pid, 'exe') ?? ''))) {
    return false;
  }
  return (
    name === 'tee' ||
    commandLine(pid)
      .slice(1)
      .every((word) => word.startsWith('-'))
  );
}

/** The process that a pid file names, unless the file is nonsense, stale, or names a process of none of its owners. */
function claimByPidFile({ bytes, stat, owners }: PidFile, processes: Processes): Claim[] {
  const pid = Number(/^\s*([1-9]\d{0,6})\s*$/.exec(bytes.toString())?.[1]);
  const named = pid > 1 && pid !== process.pid ? processes.reread(pid) : undefined;
  if (!named || !uidsOf(pid).some((uid) => owners.includes(uid))) {
    return [];
  }
  const startedMs = Date.now() - (uptimeTicks() - named.startTicks) * TICK_MS;
  return startedMs > stat.ctimeMs + START_SLACK_MS ? [] : [{ process: named, proof: 'pid file' }];
}
