/** A task's bytes, in each of the ways that limits and the space policy count them. */
import type { TaskSettings } from '../model/config.js';
import type { FileStat } from '../model/file.js';
import { type Measurement, nameOf, type Part, type TaskFile } from '../model/measurement.js';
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
  const usage = usageOf(parts);
  let largestLog: TaskFile | undefined;
  let largestOther: TaskFile | undefined;
  let surplusBytes = 0;
  for (const file of files) {
    const bytes = sizeOf(file.stat);
    if (file.role === 'log' && (!largestLog || bytes > sizeOf(largestLog.stat))) {
      largestLog = file;
    } else if (file.role === 'other' && bytes > sizeBytes / 2) {
      largestOther = file;
    }
    const onDisk =
      bytes > 0 && isChangeable(file) ? usage.find(({ device }) => device === file.place.device) : undefined;
    const surplus = file.role === 'log' && bytes > keptBytes + TRIM_SLACK_BYTES ? bytes - keptBytes : 0;
    if (onDisk) {
      surplusBytes += surplus;
      onDisk.surplusBytes += surplus;
      onDisk.rotationBytes += isRotation(file) && !file.descriptor ? file.stat.allocatedBytes - surplus : 0;
    }
  }
  return {
    usage,
    sizeBytes,
    largestLogBytes: largestLog ? sizeOf(largestLog.stat) : 0,
    largestLog: largestLog && nameOf(largestLog),
    largestOther: largestOther && nameOf(largestOther),
    bulkBytes: bulkOf(files, bytesOf({ usage }) - surplusBytes, keptBytes),
    hasHoles: files.some((file) => hasHole(file) && isChangeable(file)),
  };
}

function usageOf(parts: readonly Part[]): { -readonly [Key in keyof Usage]: number }[] {
  const usage: ReturnType<typeof usageOf> = [];
  for (const { device, allocatedBytes, inodes } of parts) {
    const onDisk = usage.find((one) => one.device === device);
    if (onDisk) {
      onDisk.bytes += allocatedBytes;
      onDisk.inodes += inodes;
    } else if (device >= 0) {
      usage.push({ device, bytes: allocatedBytes, inodes, surplusBytes: 0, rotationBytes: 0 });
    }
  }
  return usage;
}

/** `uncutBytes` is what the task would hold after a cut that keeps `keptBytes` of each log. */
function bulkOf(files: readonly TaskFile[], uncutBytes: number, keptBytes: number): number {
  if (uncutBytes - keptBytes <= LEAST_BULK_BYTES) {
    return 0;
  }
  const mainBytes = files
    .filter((file) => file.role === 'log' && !isRotation(file))
    .map(({ stat }) => Math.min(sizeOf(stat), keptBytes))
    .sort((a, b) => b - a)
    .slice(0, MAIN_LOGS)
    .reduce((sum, bytes) => sum + bytes, 0);
  const bulkBytes = uncutBytes - Math.max(keptBytes, mainBytes);
  return bulkBytes > LEAST_BULK_BYTES ? bulkBytes : 0;
}
