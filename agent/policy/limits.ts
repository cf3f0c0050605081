import type { TaskSettings } from '../model/config.js';
import type { FileStat } from '../model/file.js';
import type { Measurement, TaskFile } from '../model/task.js';
import { formatBytes, formatShare } from '../text/format.js';

/** How close a task is to the nearer of its two limits. */
export interface Standing {
  level: 'under' | 'warn' | 'over';
  setting: 'fileLimit' | 'allFilesLimit';
  file?: string;
  sizeBytes: number;
  limitBytes: number;
}

/** Holes are free, and so is the space that XFS allocates ahead of a writer. */
export function sizeOf(stat: FileStat): number {
  return Math.min(stat.lengthBytes, stat.allocatedBytes);
}

export function nameOf(file: TaskFile): string {
  return file.folder ? `${file.folder}/${file.name}` : file.name;
}

export function largestLog(files: TaskFile[]): TaskFile | undefined {
  let largest: TaskFile | undefined;
  for (const file of files) {
    if (file.role === 'log' && (!largest || sizeOf(file.stat) > sizeOf(largest.stat))) {
      largest = file;
    }
  }
  return largest;
}

export function standingOf(measured: Measurement, settings: TaskSettings, attempts: number): Standing {
  const log = largestLog(measured.files);
  const one = {
    setting: 'fileLimit',
    file: log && nameOf(log),
    sizeBytes: log ? sizeOf(log.stat) : 0,
    limitBytes: settings.fileLimit * attempts,
  } as const;
  const all = {
    setting: 'allFilesLimit',
    sizeBytes: measured.sizeBytes,
    limitBytes: settings.allFilesLimit * attempts,
  } as const;
  const nearer = all.sizeBytes / all.limitBytes > one.sizeBytes / one.limitBytes ? all : one;
  if (nearer.sizeBytes > nearer.limitBytes) {
    return { ...nearer, level: 'over' };
  }
  return { ...nearer, level: nearer.sizeBytes >= nearer.limitBytes * settings.warnAt ? 'warn' : 'under' };
}

/** How long the fastest flood needs for so many bytes. One core writes 1 to 2 GB a second to the page cache. */
export function timeToWriteMs(bytes: number): number {
  return bytes / 4e6;
}

/** The bytes that a task can write before either limit is at `fraction`. */
export function headroomBytes(
  measured: Measurement,
  settings: TaskSettings,
  attempts: number,
  fraction: number,
): number {
  const log = largestLog(measured.files);
  return Math.min(
    settings.fileLimit * attempts * fraction - (log ? sizeOf(log.stat) : 0),
    settings.allFilesLimit * attempts * fraction - measured.sizeBytes,
  );
}

export function describeStanding({ level, setting, file, sizeBytes, limitBytes }: Standing): string {
  const subject = file === undefined ? "the task's files are" : `${file} is`;
  // Rounded, a size just past its limit would read the same as the limit.
  if (level === 'over' && formatBytes(sizeBytes) === formatBytes(limitBytes)) {
    return `${subject} ${formatBytes(sizeBytes - limitBytes)} over the ${setting} of ${formatBytes(limitBytes)}`;
  }
  const relation = level === 'over' ? 'over' : `${formatShare(sizeBytes / limitBytes)} of`;
  return `${subject} ${formatBytes(sizeBytes)}, ${relation} the ${setting} of ${formatBytes(limitBytes)}`;
}
