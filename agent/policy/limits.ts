/** How a task stands against its two limits. */
import type { Cause } from '../model/action.js';
import type { LimitedBytes, Task } from '../model/task.js';
import { formatBytes, formatShare } from '../text/format.js';

type Sized = Pick<Task, 'settings' | 'attempts' | 'sizeBytes' | 'largestLogBytes' | 'largestLog' | 'largestOther'>;

/** Against the nearer of the two. */
export interface Standing {
  readonly level: 'under' | 'warn' | 'over';
  readonly setting: keyof LimitedBytes;
  readonly sizeBytes: number;
  readonly limitBytes: number;
}

const NOTHING: LimitedBytes = { fileLimit: 0, allFilesLimit: 0 };
/** One core writes 1 to 2 GB a second to the page cache. */
const FASTEST_BYTES_PER_MS = 4e6;

export function isLimit({ setting }: Pick<Cause, 'setting'>): boolean {
  return setting === 'fileLimit' || setting === 'allFilesLimit';
}

export function limitedBytes({ largestLogBytes, sizeBytes }: Sized): LimitedBytes {
  return { fileLimit: largestLogBytes, allFilesLimit: sizeBytes };
}

/** `inherited` is what earlier runs left, and is not counted. */
export function standingOf(task: Sized, inherited: LimitedBytes = NOTHING): Standing {
  const { settings, attempts } = task;
  const oneBytes = Math.max(0, task.largestLogBytes - inherited.fileLimit);
  const allBytes = Math.max(0, task.sizeBytes - inherited.allFilesLimit);
  const setting = allBytes / settings.allFilesLimit > oneBytes / settings.fileLimit ? 'allFilesLimit' : 'fileLimit';
  const sizeBytes = setting === 'fileLimit' ? oneBytes : allBytes;
  const limitBytes = settings[setting] * attempts;
  if (sizeBytes > limitBytes) {
    return { level: 'over', setting, sizeBytes, limitBytes };
  }
  return { level: sizeBytes >= limitBytes * settings.warnAt ? 'warn' : 'under', setting, sizeBytes, limitBytes };
}

/** The bytes that a task can write before it is at either limit. */
export function headroomBytes(task: Sized, inherited: LimitedBytes = NOTHING): number {
  const bytes = limitedBytes(task);
  const under = (setting: keyof LimitedBytes): number =>
    task.settings[setting] * task.attempts + inherited[setting] - bytes[setting];
  return Math.min(under('fileLimit'), under('allFilesLimit'));
}

/** The task's sizes, if they would leave a later run less than half of a limit. */
export function leftForNextRun(task: Sized): LimitedBytes | undefined {
  const { sizeBytes, limitBytes } = standingOf(task);
  return sizeBytes > limitBytes / 2 ? limitedBytes(task) : undefined;
}

/** Only a process can be killed for another run's bytes, so only a run that has one is let off them. */
export function allowanceOf(task: Task): LimitedBytes | undefined {
  return task.state === 'running' && task.processes.length > 0 ? task.inherited : undefined;
}

/** How long the fastest flood needs for so many bytes. */
export function timeToWriteMs(bytes: number): number {
  return bytes / FASTEST_BYTES_PER_MS;
}

export function causeOf(task: Sized, { level, setting, sizeBytes, limitBytes }: Standing): Cause {
  const file = setting === 'fileLimit' ? task.largestLog : task.largestOther;
  const isGrowth = sizeBytes < limitedBytes(task)[setting];
  const subjects = {
    fileLimit: isGrowth ? `in this run ${file ?? ''} has grown` : `${file ?? ''} is`,
    allFilesLimit: isGrowth ? "in this run the task's files have grown" : "the task's files are",
  };
  const mostly = setting === 'allFilesLimit' && file !== undefined ? `, most of it ${file}` : '';
  const limit = `the ${setting} of ${formatBytes(limitBytes)}${mostly}`;
  const describe = (): string => {
    if (level !== 'over') {
      return `${formatBytes(sizeBytes)}, ${formatShare(sizeBytes / limitBytes)} of ${limit}`;
    }
    // Rounded, a size just past its limit would read the same as the limit.
    const readsTheSame = formatBytes(sizeBytes) === formatBytes(limitBytes);
    return readsTheSame
      ? `${formatBytes(sizeBytes - limitBytes)} over ${limit}`
      : `${formatBytes(sizeBytes)}, over ${limit}`;
  };
  return { setting, file, sizeBytes, limitBytes, reason: `${subjects[setting]} ${describe()}` };
}
