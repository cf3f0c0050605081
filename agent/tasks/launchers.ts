/** Processes that have a task's log on their stdout or stderr, and yet are not the task. */
import { isStepDaemon } from '../layouts/slurm/jobs.js';
import {
  bytesWrittenBy,
  closesOnExec,
  descriptorsOf,
  isForWriting,
  openFiles,
  TICK_MS,
  uptimeTicks,
} from '../linux/proc.js';
import { FIRST_PARKED_FD, isShell } from '../linux/shells.js';
import type { TaskFile } from '../model/measurement.js';
import type { Process, Processes } from '../model/process.js';
import { sizeOf } from '../policy/sizes.js';
import { isOpenFile } from './proof.js';

const RELAY_LOOKS = 12;
/** A child that has lived this long is a command of its own, and not one turn of a loop. */
const COMMAND_TICKS = 1000 / TICK_MS;

export function isLauncher(process: Process, files: readonly TaskFile[], processes: Processes): boolean {
  if (isStepDaemon(process)) {
    return true;
  }
  const log = files.find((file) => process.outputs.some((open) => isOpenFile(open, file)));
  if (!log || !isShell(process.pid)) {
    return false;
  }
  const shell = new Shell(process.pid, files);
  return shell.isRelaying() || (shell.hasParkedItsOutput() && !floodsByItself(process, files, processes));
}

/** A shell that has redirected for one command waits for the child that has the log. One in a loop writes, or has reaped. */
function floodsByItself({ pid }: Process, files: readonly TaskFile[], processes: Processes): boolean {
  const logBytes = files.reduce((most, { stat }) => Math.max(most, sizeOf(stat)), 0);
  const family = [pid];
  let familyBytes = 0;
  for (const parent of family) {
    for (const child of processes.followersOf(parent).flatMap((follower) => processes.reread(follower) ?? [])) {
      if (child.parent !== parent) {
        continue;
      }
      const hasLog = child.outputs.some((open) => files.some((file) => isOpenFile(open, file)));
      if (hasLog && uptimeTicks() - child.startTicks > COMMAND_TICKS) {
        return false;
      }
      family.push(child.pid);
      familyBytes += bytesWrittenBy(child.pid) ?? Infinity;
    }
  }
  return familyBytes < logBytes / 4 && (bytesWrittenBy(pid) ?? Infinity) >= logBytes / 2;
}

class Shell {
  constructor(
    private readonly pid: number,
    private readonly files: readonly TaskFile[],
  ) {}

  /**
   * For the length of an `echo >&5` or `echo >>log`, a shell that only copies its child's output has the log as its own
   * stdout. It shows itself by holding the log elsewhere with its real stdout parked, or by letting go between looks.
   */
  isRelaying(): boolean {
    for (let look = 0; look < RELAY_LOOKS; look++) {
      const holdsItElsewhere = descriptorsOf(this.pid).some(
        (fd) => fd > 2 && !closesOnExec(this.pid, fd) && this.isLog(fd),
      );
      if ((holdsItElsewhere && this.hasParkedItsOutput()) || !(this.isLog(1) || this.isLog(2))) {
        return true;
      }
    }
    return false;
  }

  hasParkedItsOutput(): boolean {
    const isScript = (fd: number): boolean => openFiles(this.pid, [fd]).some((open) => !isForWriting(open));
    return descriptorsOf(this.pid).some(
      (fd) => fd >= FIRST_PARKED_FD && closesOnExec(this.pid, fd) && !this.isLog(fd) && !isScript(fd),
    );
  }

  private isLog(fd: number): boolean {
    return openFiles(this.pid, [fd]).some((open) => this.files.some((file) => isOpenFile(open, file)));
  }
}
