/** A task's bytes, in each of the ways that limits and the space policy count them. */
import type { TaskSettings } from '../model/config.js';
import type { FileStat } from '../model/file.js';
import { type Measurement, nameOf, type TaskFile } from '../model/measurement.js';
import type { Sizes, Task, Usage } from '../model/task.js';
import { isRotated } from '../text/rotations.js';

export const BLOCK_BYTES = 4096;
/** What a trim leaves around its hole. Less surplus than this cannot be freed in place. */
export const TRIM_SLACK_BYTES = 4 * BLOCK_BYTES;
/** `stdout`, `stderr` and `syslog`. */
const MAIN_LOGS = 3;
/** Less than this is directories and a scheduler's small files. */
const LEAST_BULK_BYTES = 65_536;

export const NO_SIZES: Sizes = {
  usage: [],
  sizeBytes: 0,
  largestLogBytes: 0,
  largestLog: undefined,
  largestOther: undefined,
  bulkBytes: 0,
  hasHoles: false,
};

/** Holes are free, and so is the space that XFS allocates ahead of a writer. */
export function sizeOf(stat: FileStat): number {
  return Math.min(stat.lengthBytes, stat.allocatedBytes);
}

/** Toward `allFilesLimit`, a file counts as at least the block that it takes. */
export function chargeFor(stat: FileStat): number {
  return Math.max(sizeOf(stat), Math.min(stat.allocatedBytes, BLOCK_BYTES));
}

/** A log that its writer has moved on from, by its name: `stdout.1`, `app.log.2026-03-01.gz`. */
export function isRotation(file: TaskFile): boolean {
  return file.role === 'compressed' || (file.role === 'log' && isRotated(file.name) && file.name !== file.place.name);
}

/** A file with a second hard link may be anybody's, and one that is only watched is never ours to change. */
export function isChangeable({ stat, watchedPath }: TaskFile): boolean {
  return stat.links <= 1 && watchedPath === undefined;
}

export function hasHole({ role, stat }: TaskFile): boolean {
  return role === 'log' && stat.lengthBytes - stat.allocatedBytes >= BLOCK_BYTES;
}

export function bytesOf({ usage }: Pick<Task, 'usage'>): number {
  return usage.reduce((sum, { bytes }) => sum + bytes, 0);
}

export function sizesOf({ files, parts, sizeBytes }: Measurement, settings: TaskSettings, attempts: number): Sizes {
  const keptBytes = (settings.retainHead + settings.retainSize) * attempts;
  const usage = new Map<number, { -readonly [Key in keyof Usage]: number }>();
  for (const { device, allocatedBytes, inodes } of parts.filter((part) => part.device >= 0)) {
    const sum = usage.get(device) ?? { device, bytes: 0, inodes: 0, surplusBytes: 0, rotationBytes: 0 };
    sum.bytes += allocatedBytes;
    sum.inodes += inodes;
    usage.set(device, sum);
  }

  let largestLog: TaskFile | undefined;
  let largestOther: TaskFile | undefined;
  let surplusBytes = 0;
  const tails: number[] = [];
  for (const file of files) {
    const bytes = sizeOf(file.stat);
    if (file.role === 'log' && (!largestLog || bytes > sizeOf(largestLog.stat))) {
      largestLog = file;
    } else if (file.role === 'other' && bytes > sizeBytes / 2) {
      largestOther = file;
    }
    const sum = isChangeable(file) ? usage.get(file.place.device) : undefined;
    const surplus = file.role === 'log' && bytes > keptBytes + TRIM_SLACK_BYTES ? bytes - keptBytes : 0;
    if (sum) {
      surplusBytes += surplus;
      sum.surplusBytes += surplus;
      sum.rotationBytes += isRotation(file) && !file.descriptor ? file.stat.allocatedBytes - surplus : 0;
    }
    if (file.role === 'log' && !isRotation(file)) {
      tails.push(Math.min(bytes, keptBytes));
    }
  }
  const mainBytes = tails
    .sort((a, b) => b - a)
    .slice(0, MAIN_LOGS)
    .reduce((sum, bytes) => sum + bytes, 0);
  const allBytes = bytesOf({ usage: [...usage.values()] });
  const bulkBytes = allBytes - surplusBytes - Math.max(keptBytes, mainBytes);
  return {
    usage: [...usage.values()],
    sizeBytes,
    largestLogBytes: largestLog ? sizeOf(largestLog.stat) : 0,
    largestLog: largestLog && nameOf(largestLog),
    largestOther: largestOther && nameOf(largestOther),
    bulkBytes: bulkBytes > LEAST_BULK_BYTES ? bulkBytes : 0,
    hasHoles: files.some((file) => hasHole(file) && isChangeable(file)),
  };
}
