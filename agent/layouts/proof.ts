/** The evidence that a process is a task's, as far as layouts share it. */

import { isForWriting, TICK_MS, uidsOf, uptimeTicks } from '../linux/proc.js';
import type { FileStat } from '../model/file.js';
import type { Claim } from '../model/layout.js';
import type { OpenFile, Process, Processes } from '../model/process.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { sizeOf } from '../policy/limits.js';
import { isSamePlace, locate } from './places.js';
import { isLog } from './task-files.js';

export const MAX_PID_FILE_BYTES = 64;
/** A pid file is written just after its process starts. File times and /proc's are both coarse. */
const START_SLACK_MS = 2000;

/**
 * The processes whose stdout or stderr is one of the task's files. With a log that is proof. With another file it is
 * proof only if that is the largest: an operator's `grep … >notes` is not the task, but a log renamed under its writer is.
 */
export function claimsByOutput({ files }: Measurement, processes: Processes): Claim[] {
  const claims = new Map<number, Claim>();
  for (const file of files) {
    for (const { pid } of processes.using(file.stat.inode)) {
      const process = claims.get(pid)?.proven ? undefined : processes.reread(pid);
      if (!process?.outputs.some((output) => isOpenLog(output, file) && isForWriting(output))) {
        continue;
      }
      const proven = isLog(file) || files.every((other) => sizeOf(other.stat) <= sizeOf(file.stat));
      claims.set(pid, { process, proven });
    }
  }
  return [...claims.values()];
}

export function outputPaths(process: Process): string[] {
  return process.outputs.map((output) => output.path);
}

/** A task can hard-link someone else's stdout into its own directory, so with two names the path must agree too. */
export function isOpenLog(open: OpenFile, log: TaskFile): boolean {
  if (open.inode !== log.stat.inode || open.device !== log.stat.device) {
    return false;
  }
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
  if (!pidFile || !named || !uidsOf(pid).some((uid) => owners.includes(uid))) {
    return [];
  }
  const startedMs = Date.now() - (uptimeTicks() - named.startTicks) * TICK_MS;
  return startedMs > pidFile.stat.ctimeMs + START_SLACK_MS ? [] : [{ process: named, proven: true, byPidFile: true }];
}
