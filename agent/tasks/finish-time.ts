import type { FileStat } from '../model/file.js';
import type { Measurement } from '../model/measurement.js';
import type { TaskRecord } from '../model/record.js';
import { JUMP_TOLERANCE_MS, type Jump, onTodaysClock } from '../policy/clock-jumps.js';

export interface FinishTime {
  readonly finishedAtMs: number;
  /** For the record. */
  readonly seenMs: number | undefined;
}

/** The later of the newest file's mtime and the last time that the task was seen running. */
export function finishTime(
  { files, home, modifiedMs }: Measurement,
  record: TaskRecord | undefined,
  jumps: readonly Jump[],
  nowMs: number,
): FinishTime {
  let newestMs = modifiedMs || (record?.emptiedMs ?? home?.mtimeMs ?? 0);
  let seenMs = record?.seenMs;
  if (newestMs > nowMs + JUMP_TOLERANCE_MS) {
    const isFuture = (stat: FileStat): boolean => stat.mtimeMs > nowMs + JUMP_TOLERANCE_MS;
    const stats = modifiedMs || !home ? files.map(({ stat }) => stat) : [home];
    newestMs = stats.reduce((newest, stat) => (isFuture(stat) ? newest : Math.max(newest, stat.mtimeMs)), 0);
    // A file dated in the future counts by its ctime. That goes on record, because sealing and truncating change it.
    seenMs ??= stats.filter(isFuture).reduce((newest, stat) => Math.max(newest, stat.ctimeMs), 0);
  }
  seenMs = seenMs === undefined ? undefined : Math.min(seenMs, nowMs);
  return { finishedAtMs: Math.min(nowMs, onTodaysClock(Math.max(newestMs, seenMs ?? 0), jumps)), seenMs };
}
