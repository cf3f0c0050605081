/** The evidence that a process is a task's, as far as layouts share it. */
import path from 'node:path';
import { isForWriting, linkOf, openFiles, TICK_MS, uidsOf, uptimeTicks } from '../linux/proc.js';
import type { FileStat } from '../model/file.js';
import type { Claim } from '../model/layout.js';
import type { OpenFile, Process, Processes } from '../model/process.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { isSamePlace, locate } from './places.js';
import { isLog } from './task-files.js';

export const MAX_PID_FILE_BYTES = 64;
const SHELL = /^(sh|ash|dash|bash|[mp]?d?ksh\d*|zsh|busybox)( \(deleted\))?$/;
/** A pid file is written just after its process starts. File times and /proc's are both coarse. */
const START_SLACK_MS = 2000;

/** The processes whose stdout or stderr is one of the task's logs. */
export function claimsByOutput(measured: Measurement, processes: Processes): Claim[] {
  const claims = new Map<number, Claim>();
  for (const log of measured.files) {
    if (!isLog(log)) continue;
    for (const { pid } of processes.using(log.stat.inode)) {
      const process = claims.has(pid) ? undefined : processes.reread(pid);
      if (!process?.outputs.some((output) => isOpenLog(output, log) && isForWriting(output))) continue;
      claims.set(pid, { process, proven: !isRelaying(process, log) });
    }
  }
  return [...claims.values()];
}

export function outputPaths(process: Process): string[] {
  return process.outputs.map((output) => output.path);
}

/** A task can hard-link someone else's stdout into its own directory, so with two names the path must agree too. */
export function isOpenLog(open: OpenFile, log: TaskFile): boolean {
  if (open.inode !== log.stat.inode || open.device !== log.stat.device) return false;
  const found = log.stat.links > 1 ? locate([log.place.layout], open.path)?.place : log.place;
  return found !== undefined && isSamePlace(found, log.place);
}

/** The process that a pid file names, unless the file is nonsense, stale, or names a process of none of `owners`. */
export function claimByPidFile(
  pidFile: { bytes: Buffer; stat: FileStat } | undefined,
  owners: number[],
  processes: Processes,
): Claim[] {
  const pid = Number(/^\s*([1-9]\d{0,6})\s*$/.exec(pidFile?.bytes.toString() ?? '')?.[1]);
  const named = pid > 1 && pid !== process.pid ? processes.reread(pid) : undefined;
  if (!pidFile || !named || !uidsOf(pid).some((uid) => owners.includes(uid))) return [];
  const startedMs = Date.now() - (uptimeTicks() - named.startTicks) * TICK_MS;
  return startedMs > pidFile.stat.ctimeMs + START_SLACK_MS ? [] : [{ process: named, proven: true, byPidFile: true }];
}

/** For the length of an `echo >&5`, a shell that only copies its child's output has the log as its own stdout. */
function isRelaying({ pid }: Process, log: TaskFile): boolean {
  return (
    SHELL.test(path.basename(linkOf(pid, 'exe') ?? '')) &&
    openFiles(pid, [3, 4, 5, 6, 7, 8, 9]).some((open) => isOpenLog(open, log))
  );
}
